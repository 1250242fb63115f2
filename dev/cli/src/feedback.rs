//! `threadline feedback`: the votes on replies.

use anyhow::Result;
use clap::Args;
use threadline_turn::votes::{Vote, Votes};

use crate::args::StorageArgs;
use crate::storage::Storage;
use crate::terminal::{one_line, say, say_json, tell, utc};

#[derive(Args)]
pub(crate) struct Feedback {
    #[command(flatten)]
    storage: StorageArgs,
    /// Only the thumbs down
    #[arg(long)]
    bad: bool,
    /// Only this person's: a Slack user id
    #[arg(long, value_name = "ID", value_parser = crate::person::person_id)]
    person: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: &Feedback) -> Result<()> {
    let mut votes = Votes(Storage::open(&args.storage).await?.sessions).all().await?;
    let has_any = !votes.is_empty();
    votes.retain(|vote| args.person.as_deref().is_none_or(|person| vote.by.is_meant_by(person)));
    let (all, good) = (votes.len(), votes.iter().filter(|vote| vote.is_good).count());
    votes.retain(|vote| !(args.bad && vote.is_good));
    if args.json {
        say_json(&votes)?;
    } else if has_any {
        votes.iter().map(line).for_each(say);
        tell(format_args!(
            "{good} good, {} bad. `threadline sessions show SESSION` shows a turn.",
            all - good
        ));
    } else {
        tell(
            "There are no votes. `feedback = true` under [slack] in agent.toml puts the buttons under replies.",
        );
    }
    Ok(())
}

fn line(Vote { by, session, turn, is_good, at, .. }: &Vote) -> String {
    let verdict = if *is_good { "good" } else { "bad" };
    let [by, session, turn] = [by.as_str(), session.as_str(), turn.as_str()].map(one_line);
    format!("{}  {verdict:<4}  {by}  {session}  turn {turn}", utc(*at))
}
