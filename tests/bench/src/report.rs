//! Figures, their targets, and the Markdown table that shows them.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Millis,
    Mebibytes,
    Kibibytes,
    Count,
    Dollars,
    /// The only unit in which more is better.
    PerSecond,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let number = rounded(value);
        match self {
            Self::Millis => format!("{number} ms"),
            Self::Mebibytes => format!("{number} MiB"),
            Self::Kibibytes => format!("{number} KiB"),
            Self::Count => number,
            Self::Dollars => format!("${value:.4}"),
            Self::PerSecond => format!("{number}/s"),
        }
    }
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The sample that `share` of the others do not exceed.
pub(crate) fn percentile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    percentile(samples, 0.5)
}

/// One figure. Beside a peer its targets are the least lead over that peer, and otherwise ceilings.
pub(crate) struct Row {
    figure: String,
    unit: Unit,
    ours: f64,
    peer: Option<f64>,
    must: Option<f64>,
    aim: Option<f64>,
}

impl Row {
    pub(crate) fn new(figure: impl Into<String>, ours: f64, unit: Unit) -> Self {
        Self { figure: figure.into(), unit, ours, peer: None, must: None, aim: None }
    }

    pub(crate) fn beside(figure: impl Into<String>, [ours, peer]: [f64; 2], unit: Unit) -> Self {
        Self { peer: Some(peer), ..Self::new(figure, ours, unit) }
    }

    pub(crate) fn must(self, target: f64) -> Self {
        Self { must: Some(target), ..self }
    }

    pub(crate) fn aim(self, target: f64) -> Self {
        Self { aim: Some(target), ..self }
    }

    pub(crate) fn is_missed(&self) -> bool {
        self.must.is_some_and(|must| !self.reaches(must))
    }

    fn lead(&self) -> Option<f64> {
        self.peer.map(|peer| if self.unit == Unit::PerSecond { self.ours / peer } else { peer / self.ours })
    }

    fn reaches(&self, target: f64) -> bool {
        self.lead().map_or(self.ours <= target, |lead| lead >= target)
    }

    fn cells(&self) -> [String; 7] {
        let times = |ratio: f64| format!("{}x", rounded(ratio));
        let target = |target: f64| match self.peer {
            Some(_) => times(target),
            None => format!("≤ {}", self.unit.show(target)),
        };
        let result = match (self.must, self.aim) {
            _ if self.is_missed() => "MISSED",
            (_, Some(aim)) if !self.reaches(aim) => "short of aim",
            (None, None) => "",
            _ => "met",
        };
        [
            self.figure.clone(),
            self.unit.show(self.ours),
            self.peer.map(|peer| self.unit.show(peer)).unwrap_or_default(),
            self.lead().map(times).unwrap_or_default(),
            self.must.map(target).unwrap_or_default(),
            self.aim.map(target).unwrap_or_default(),
            result.to_owned(),
        ]
    }
}

/// Columns that no row uses are left out.
pub(crate) fn table(rows: &[Row]) -> String {
    let heads = ["Figure", "Threadline", "Peer", "Lead", "Must", "Aim", "Result"].map(str::to_owned);
    let body: Vec<_> = rows.iter().map(Row::cells).collect();
    let width = |column: usize| {
        let widest = body.iter().map(|cells| cells[column].chars().count()).max()?;
        (widest > 0).then(|| (column, widest.max(heads[column].len())))
    };
    let columns: Vec<_> = (0..heads.len()).filter_map(width).collect();
    let line = |cells: &[String; 7]| {
        let padded: Vec<_> = columns.iter().map(|&(at, width)| format!("{:width$}", cells[at])).collect();
        format!("| {} |\n", padded.join(" | "))
    };
    let rule: Vec<_> = columns.iter().map(|(_, width)| "-".repeat(width + 2)).collect();
    format!("{}|{}|\n{}", line(&heads), rule.join("|"), body.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_is_less_time_or_more_turns() {
        assert!(!Row::beside("time", [2.0, 6.0], Unit::Millis).must(3.0).is_missed());
        assert!(Row::beside("time", [6.0, 2.0], Unit::Millis).must(3.0).is_missed());
        assert!(!Row::beside("rate", [6.0, 2.0], Unit::PerSecond).must(3.0).is_missed());
        assert!(Row::beside("rate", [2.0, 6.0], Unit::PerSecond).must(3.0).is_missed());
    }

    #[test]
    fn the_table_judges_each_figure_and_omits_unused_columns() {
        let calls = |count| Row::new("Calls", count, Unit::Count).must(18.0).aim(12.0);
        let expected = "\
            | Figure | Threadline | Must | Aim  | Result       |\n\
            |--------|------------|------|------|--------------|\n\
            | Calls  | 10         | ≤ 18 | ≤ 12 | met          |\n\
            | Calls  | 12.5       | ≤ 18 | ≤ 12 | short of aim |\n\
            | Calls  | 100        | ≤ 18 | ≤ 12 | MISSED       |\n";
        assert_eq!(table(&[calls(10.0), calls(12.5), calls(100.0)]), expected);
    }
}
