//! What must be true once the faults have stopped and all has settled.

mod replies;
mod screen;
mod storage;

use crate::people::Conversation;
use crate::world::World;

/// Reports violations to the world, and returns how many replies people got.
pub(crate) async fn all(world: &World, conversations: &[Conversation]) -> usize {
    let messages = world.slack.all_messages();
    for message in &messages {
        world.trace.note(|| {
            let place = format!("{}/{}/{}", message.channel, message.root(), message.ts);
            format!(
                "ON SCREEN {place} {}: {:.200}",
                message.user,
                message.visible_text().replace('\n', " | ")
            )
        });
    }
    screen::cards(world, &messages);
    screen::requests(world, &messages);
    screen::notes(world, &messages);
    screen::statuses(world, &messages);
    screen::privacy(world);
    let committed = storage::sessions(world).await;
    storage::leftovers(world).await;
    let shown: Vec<_> =
        conversations.iter().flat_map(|talk| replies::check(world, talk, &messages, &committed)).collect();
    for reply in committed.replies.difference(&committed.unshown).filter(|reply| !shown.contains(reply)) {
        world.violation(format!("reply lost: {reply}"));
    }
    shown.len()
}

/// The first item that is equal to an earlier one.
fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(item.clone()))
}
