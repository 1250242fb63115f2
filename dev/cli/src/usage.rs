//! `threadline usage`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::civil::Date;
use serde_json::{Map, Value, json};
use threadline_agent::Price;
use threadline_ports::Clock;
use threadline_protocol::text::grouped;
use threadline_turn::usage::{KEPT_DAYS, Ledger, Line, Totals, day_of};

use crate::args::Usage;
use crate::project::Project;
use crate::storage::Storage;
use crate::terminal::{note, one_line, say, say_json, tell};

const DEFAULT_DAYS: u32 = 30;
const DAYS_AT_ONCE: usize = 8;

type KeyOf = fn(&Line) -> String;

const GROUPINGS: [(&str, KeyOf); 4] = [
    ("person", |line| line.person.to_string()),
    ("channel", |line| line.channel.clone()),
    ("model", |line| line.model.clone()),
    ("day", |line| line.day().to_string()),
];

#[derive(Default)]
struct Report {
    totals: Totals,
    /// In the order of [`GROUPINGS`].
    groups: [BTreeMap<String, Totals>; 4],
    unpriced_models: BTreeSet<String>,
}

pub(crate) async fn run(args: &Usage) -> Result<()> {
    let days = days(args, day_of(Clock::System.now()))?;
    let ledger = Ledger::new(Storage::open(&args.storage).await?.sessions);
    let (prices, mut report) = (prices(args), Report::default());
    let mut reads = stream::iter(&days).map(|day| ledger.of_day(*day, None)).buffered(DAYS_AT_ONCE);
    while let Some(lines) = reads.try_next().await? {
        let is_wanted = |line: &&Line| args.person.as_ref().is_none_or(|id| line.person.is_meant_by(id));
        lines.iter().filter(is_wanted).for_each(|line| report.add(line, &prices));
    }
    let (since, until) = (days[0], days[days.len() - 1]);
    if args.json {
        say_json(&report.json(since, until))?;
    } else if report.totals.calls == 0 {
        tell(format_args!("There were no model calls from {since} to {until}."));
    } else {
        report.lines(since, until).into_iter().for_each(say);
        report.explain_prices();
    }
    Ok(())
}

/// The days to read, oldest first. There is at least one.
fn days(args: &Usage, today: Date) -> Result<Vec<Date>> {
    let back_from = |last: Date| std::iter::successors(Some(last), |day| day.yesterday().ok());
    let until = args.until.unwrap_or(today).min(today);
    let mut days: Vec<_> = match args.since {
        Some(since) => {
            ensure!(since <= until, "--since {since} is after {until}");
            back_from(until).take_while(|day| *day >= since).take(KEPT_DAYS as usize + 1).collect()
        }
        None => back_from(until).take(args.days.unwrap_or(DEFAULT_DAYS) as usize).collect(),
    };
    days.reverse();
    Ok(days)
}

/// For the calls that had no price when they were made. The report needs no agent, so a missing one is no error.
fn prices(args: &Usage) -> BTreeMap<String, Price> {
    let project = &args.storage.stack.project;
    if !project.agent.exists() {
        return BTreeMap::new();
    }
    let agent = Project::open(project).and_then(|project| project.agent());
    let prices = agent.map(|agent| agent.spending.prices);
    prices
        .inspect_err(|error| note(format_args!("the agent's prices are not used: {error:#}")))
        .unwrap_or_default()
}

/// Enough digits to show what one small call costs.
pub(crate) fn money(dollars: f64) -> String {
    if dollars >= 1.0 || dollars == 0.0 {
        format!("${dollars:.2}")
    } else if dollars >= 0.0001 {
        format!("${dollars:.4}")
    } else {
        "<$0.0001".to_owned()
    }
}

impl Report {
    fn add(&mut self, line: &Line, prices: &BTreeMap<String, Price>) {
        let at_todays_price =
            || Some(prices.get(&line.model)?.cost_nanos(line.usage, line.cache_written_tokens));
        let call = Totals::of_call(line.usage, line.cost_nanos.or_else(at_todays_price));
        if call.unpriced_calls > 0 {
            self.unpriced_models.insert(line.model.clone());
        }
        self.totals = self.totals + call;
        for ((_, key_of), group) in GROUPINGS.iter().zip(&mut self.groups) {
            let sum = group.entry(key_of(line)).or_default();
            *sum = *sum + call;
        }
    }

    /// Days are in their order, and the rest with the largest first.
    fn tables(&self) -> impl Iterator<Item = (&'static str, Vec<(&String, &Totals)>)> {
        GROUPINGS.iter().zip(&self.groups).map(|((name, _), group)| {
            let mut rows: Vec<_> = group.iter().collect();
            if *name != "day" {
                rows.sort_by_key(|(_, it)| {
                    std::cmp::Reverse(it.input_tokens.saturating_add(it.output_tokens))
                });
            }
            (*name, rows)
        })
    }

    fn json(&self, since: Date, until: Date) -> Value {
        let mut report =
            json!({ "since": since.to_string(), "until": until.to_string(), "totals": self.totals });
        for (name, rows) in self.tables() {
            let row = |(key, totals): (&String, &Totals)| {
                let mut row = Map::from_iter([(name.to_owned(), json!(key))]);
                row.extend(json!(totals).as_object().cloned().unwrap_or_default());
                Value::Object(row)
            };
            report[format!("by_{name}")] = rows.into_iter().map(row).collect();
        }
        report
    }

    fn lines(&self, since: Date, until: Date) -> Vec<String> {
        let has_costs = self.totals.cost_nanos.is_some();
        let heading = |name: &str| {
            let figures =
                ["CALLS", "INPUT", "CACHED", "OUTPUT"].into_iter().chain(has_costs.then_some("COST"));
            std::iter::once(name.to_uppercase()).chain(figures.map(str::to_owned)).collect::<Vec<_>>()
        };
        let row = |name: &str, it: &Totals| {
            let counts = [it.calls, it.input_tokens, it.cached_tokens, it.output_tokens].map(grouped);
            let more = if it.unpriced_calls > 0 { "+" } else { "" };
            let cost = it.cost_usd().map_or("-".to_owned(), |dollars| money(dollars) + more);
            std::iter::once(one_line(name)).chain(counts).chain(has_costs.then_some(cost)).collect::<Vec<_>>()
        };
        let mut rows = Vec::new();
        for (name, table) in self.tables() {
            rows.extend([Vec::new(), heading(name)]);
            rows.extend(table.into_iter().map(|(key, totals)| row(key, totals)));
        }
        rows.extend([Vec::new(), row("Total", &self.totals)]);

        let width = |column| {
            rows.iter().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        let cell = |(column, text): (usize, &String)| match (column, widths[column]) {
            (0, width) => format!("{text:<width$}"),
            (_, width) => format!("  {text:>width$}"),
        };
        let lines = rows.iter().map(|row| row.iter().enumerate().map(cell).collect());
        std::iter::once(format!("Model calls and tokens from {since} to {until}, UTC")).chain(lines).collect()
    }

    fn explain_prices(&self) {
        let Some(model) = self.unpriced_models.first() else { return };
        let all = one_line(&self.unpriced_models.iter().cloned().collect::<Vec<_>>().join(", "));
        let table = format!("[prices.{:?}]", one_line(model));
        note(format_args!(
            "{all} had no price: to see costs, give `input` and `output` under {table} in agent.toml"
        ));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cost_is_never_shown_as_nothing() {
        assert_eq!(
            [0.0, 0.00002, 0.0314, 12.5].map(super::money),
            ["$0.00", "<$0.0001", "$0.0314", "$12.50"]
        );
    }
}
