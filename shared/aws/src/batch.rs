use futures::future::join_all;

use crate::Received;

/// Handles a batch as FIFO order demands: groups side by side, and each group in order.
///
/// `handle` gets one group's messages and returns how many of them, from the first, it finished.
/// The result is the ids to report as failed: a group's first unfinished message and all after it.
pub async fn by_group<F>(batch: Vec<Received>, handle: impl Fn(Vec<Received>) -> F) -> Vec<String>
where
    F: Future<Output = usize>,
{
    let mut groups: Vec<Vec<Received>> = Vec::new();
    for message in batch {
        // A standard queue's messages have no group, and don't wait for each other.
        match groups.iter_mut().find(|group| !message.group.is_empty() && group[0].group == message.group) {
            Some(group) => group.push(message),
            None => groups.push(vec![message]),
        }
    }
    let runs = groups.into_iter().map(|group| {
        let ids: Vec<_> = group.iter().map(|message| message.id.clone()).collect();
        let finished = handle(group);
        async move { ids.into_iter().skip(finished.await) }
    });
    join_all(runs).await.into_iter().flatten().collect()
}

/// How long to hide a message that failed on this receive: one second, doubling up to five minutes.
pub fn backoff(receive_count: u32) -> std::time::Duration {
    std::time::Duration::from_secs((1 << receive_count.saturating_sub(1).min(9)).min(300))
}
