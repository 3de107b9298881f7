//! One SVG picture of a case, with a row for each strategy.

use plotters::{
    coord::{Shift, types::RangedCoordf64},
    prelude::*,
};

use super::peak;
use crate::{Case, Outcome, comparison::Compared, model::Timeline};

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
pub(super) type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub(super) const WIDTH: u32 = 1100;
pub(super) const LEGEND_HEIGHT: u32 = 30;
const ROW_HEIGHT: u32 = 160;
const BREAKER_HEIGHT: u32 = 100;
pub(super) const FONT: (&str, u32) = ("sans-serif", 15);
pub(super) const TITLE_FONT: (&str, u32) = ("sans-serif", 18);

// From Okabe and Ito's palette, which colour-blind readers can tell apart.
pub(super) const LOAD: RGBColor = RGBColor(213, 94, 0);
pub(super) const SUCCESSES: RGBColor = RGBColor(0, 114, 178);
pub(super) const OPEN: RGBColor = RGBColor(204, 121, 167);
pub(super) const HALF_OPEN: RGBColor = RGBColor(230, 159, 0);
pub(super) const CAPACITY: RGBColor = RGBColor(40, 40, 40);
const FAULT: RGBColor = RGBColor(226, 229, 233);

pub(super) fn draw(compared: &Compared<'_>) -> String {
    let mut svg = String::new();
    draw_into(&mut svg, compared).expect("drawing into a string does no I/O");
    svg
}

fn draw_into(svg: &mut String, compared: &Compared<'_>) -> Drawn {
    let outcomes = || compared.strategies.iter().map(|(strategy, runs)| (strategy, &runs.first));
    let height = |outcome: &Outcome| ROW_HEIGHT + u32::from(outcome.has_breaker) * BREAKER_HEIGHT;
    let total = LEGEND_HEIGHT + outcomes().map(|(_, outcome)| height(outcome)).sum::<u32>();
    let picture = SVGBackend::with_string(svg, (WIDTH, total)).into_drawing_area();
    picture.fill(&WHITE)?;

    let (top, mut rest) = picture.split_vertically(LEGEND_HEIGHT);
    let entries = [
        ("load", LOAD),
        ("capacity", CAPACITY),
        ("successes", SUCCESSES),
        ("fault", FAULT),
        ("breaker open", OPEN),
        ("half-open", HALF_OPEN),
    ];
    legend(&top, entries)?;
    let (top_load, top_successes) = compared.peaks();
    for (strategy, outcome) in outcomes() {
        let (row, below) = rest.split_vertically(height(outcome));
        let (rates, breaker) = row.split_vertically(ROW_HEIGHT);
        let (left, right) = rates.split_horizontally(WIDTH * 3 / 5);
        let (case, timeline) = (compared.case, &outcome.timeline);

        let title = format!("{}: attempts a second", strategy.label());
        let top = top_load.max(peak(&timeline.capacity).min(2.0 * top_load)) * 1.05;
        let mut chart = axes(&left, case, &title, top, 4)?;
        fill(&mut chart, timeline, &timeline.load, LOAD)?;
        let capacity =
            steps(timeline, &timeline.capacity).into_iter().map(|(x, y)| (x, y.min(top)));
        chart.draw_series(LineSeries::new(capacity, CAPACITY))?;

        let mut chart = axes(&right, case, "successes a second", top_successes * 1.05, 4)?;
        fill(&mut chart, timeline, &timeline.successes, SUCCESSES)?;
        if outcome.has_breaker {
            breakers(&breaker.split_horizontally(WIDTH * 3 / 5).0, case, timeline)?;
        }
        rest = below;
    }
    picture.present()
}

fn breakers(area: &Area<'_>, case: &Case, timeline: &Timeline) -> Drawn {
    let mut chart = axes(area, case, "breakers not closed, in percent", 100.0, 2)?;
    let open: Vec<_> = timeline.open.iter().map(|open| open * 100.0).collect();
    let both: Vec<_> = open.iter().zip(&timeline.half_open).map(|(a, b)| a + b * 100.0).collect();
    fill(&mut chart, timeline, &both, HALF_OPEN)?;
    fill(&mut chart, timeline, &open, OPEN)
}

pub(super) fn legend(
    area: &Area<'_>,
    entries: impl IntoIterator<Item = (&'static str, RGBColor)>,
) -> Drawn {
    for ((name, colour), x) in entries.into_iter().zip((60..).step_by(140)) {
        area.draw(&Rectangle::new([(x, 6), (x + 14, 20)], colour.filled()))?;
        area.draw(&Text::new(name, (x + 20, 8), FONT))?;
    }
    Ok(())
}

/// An empty chart over the case's duration, with its faults shaded.
fn axes<'a, 'b>(
    area: &'a Area<'b>,
    case: &Case,
    title: &str,
    top: f64,
    y_labels: usize,
) -> Drawn<Chart<'a, 'b>> {
    let (end, top) = (case.duration.as_secs_f64(), top.max(1.0));
    area.draw(&Text::new(title, (60, 6), TITLE_FONT))?;
    let mut chart = ChartBuilder::on(area)
        .margin_top(28)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    chart.draw_series(case.faults.iter().map(|fault| {
        let (from, until) = (fault.span.start.as_secs_f64(), fault.span.end.as_secs_f64());
        Rectangle::new([(from, 0.0), (until.min(end), top)], FAULT.filled())
    }))?;
    let plain = |value: f64| (value * 1e4).round() / 1e4;
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(FONT)
        .x_labels(7)
        .y_labels(y_labels)
        .x_label_formatter(&|seconds| format!("{} s", plain(*seconds)))
        .y_label_formatter(&|value| plain(*value).to_string())
        .draw()?;
    Ok(chart)
}

fn fill(chart: &mut Chart<'_, '_>, timeline: &Timeline, series: &[f64], colour: RGBColor) -> Drawn {
    // Without its outline, a wave narrower than a pixel would vanish.
    let area = AreaSeries::new(steps(timeline, series), 0.0, colour).border_style(colour);
    chart.draw_series(area).map(drop)
}

/// The corners of `series` as a staircase, since each value holds for a whole step.
fn steps(timeline: &Timeline, series: &[f64]) -> Vec<(f64, f64)> {
    let mut time = 0.0;
    let level = |same: &[f64]| {
        let from = time;
        time += timeline.step_seconds * same.len() as f64;
        [(from, same[0]), (time, same[0])]
    };
    series.chunk_by(|a, b| a == b).flat_map(level).collect()
}
