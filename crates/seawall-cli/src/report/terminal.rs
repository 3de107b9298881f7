//! Tables and one-line charts.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use sparklines::AlgorithmicSpark;

use super::peak;
use crate::{Comparison, Metric, comparison::Compared};

const CHART_WIDTH: usize = 50;

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", [self.scenario.name(), self.scenario.about()].join("\n").trim_end())?;
        writeln!(f, "{}", self.describe_seeds())?;
        for compared in &self.cases {
            let heading = [compared.case.about(), &compared.describe_policy()].join("\n");
            writeln!(f, "\n{}\n{}", heading.trim_start(), figures(compared).trim_fmt())?;
            writeln!(f, "\n{}", charts(compared).trim_fmt())?;
            if !compared.findings.is_empty() {
                writeln!(f)?;
            }
            compared.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        }
        Ok(())
    }
}

fn figures(compared: &Compared<'_>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::UTF8_BORDERS_ONLY);
    table.set_header([""].into_iter().chain(compared.strategies.keys().map(|it| it.label())));
    for (label, cells) in compared.rows() {
        table.add_row([label.to_owned()].into_iter().chain(cells));
    }
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table
}

fn charts(compared: &Compared<'_>) -> Table {
    let (top_load, top_successes) = compared.peaks();

    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["", "", &format!("0 to {:?}", compared.case.duration), "peak a second"]);
    for (strategy, runs) in &compared.strategies {
        let timeline = &runs.first.timeline;
        let row = |first: &str, name: &str, series: &[f64], top| {
            let peak = Metric::Goodput.show(peak(series).round());
            [first.to_owned(), name.to_owned(), spark(series, top), peak]
        };
        table.add_row(row(strategy.label(), "load", &timeline.load, top_load));
        table.add_row(row("", "successes", &timeline.successes, top_successes));
    }
    table
}

/// Each character shows the peak of its steps, since a mean would hide a wave.
fn spark(series: &[f64], top: f64) -> String {
    let peaks: Vec<_> = series.chunks(series.len().div_ceil(CHART_WIDTH)).map(peak).collect();
    let line = AlgorithmicSpark::new_with_min_max(&sparklines::TICKS, 0.0, top.max(1e-9));
    line.expect("there are ticks").spark(&peaks)
}
