//! One SVG picture of a sweep: a panel for each family, and in it a dot for each case.

use plotters::prelude::*;

use super::chart::{
    Area, CAPACITY, Drawn, FONT, HALF_OPEN, LEGEND_HEIGHT, LOAD, OPEN, SUCCESSES, TITLE_FONT,
    WIDTH, legend,
};
use crate::{Strategy, SweepResults, sweep::FamilyResults};

const COLUMNS: usize = 3;
const PANEL_HEIGHT: u32 = 170;

fn colour(strategy: Strategy) -> RGBColor {
    match strategy {
        Strategy::None => RGBColor(130, 130, 130),
        Strategy::Instant => OPEN,
        Strategy::Backoff => HALF_OPEN,
        Strategy::Jitter => LOAD,
        Strategy::Policy => SUCCESSES,
    }
}

pub(super) fn draw(results: &SweepResults) -> String {
    let mut svg = String::new();
    draw_into(&mut svg, results).expect("drawing into a string does no I/O");
    svg
}

fn draw_into(svg: &mut String, results: &SweepResults) -> Drawn {
    let (strategies, rows) = (&results.sweep.strategies, results.families.len().div_ceil(COLUMNS));
    let size = (WIDTH, LEGEND_HEIGHT + PANEL_HEIGHT * rows as u32);
    let picture = SVGBackend::with_string(svg, size).into_drawing_area();
    picture.fill(&WHITE)?;
    let (top, rest) = picture.split_vertically(LEGEND_HEIGHT);
    let entries = strategies.iter().map(|&strategy| (strategy.label(), colour(strategy)));
    legend(&top, entries.chain([("the target for the worst case", CAPACITY)]))?;
    for (area, family) in rest.split_evenly((rows, COLUMNS)).iter().zip(&results.families) {
        panel(area, family, strategies)?;
    }
    picture.present()
}

fn panel(area: &Area<'_>, results: &FamilyResults, strategies: &[Strategy]) -> Drawn {
    let target = results.family.target().worst;
    let losses = results.cases.iter().flat_map(|case| case.strategies.values());
    let (least, most) = losses.fold((0.0_f64, target.max(1.0)), |(least, most), figures| {
        (least.min(figures.avoidable), most.max(figures.avoidable))
    });
    let (margin, height) = ((most - least) / 20.0, strategies.len() as f64);
    area.draw(&Text::new(results.family.name(), (20, 10), TITLE_FONT))?;
    let mut chart = ChartBuilder::on(area)
        .margin(20)
        .margin_top(32)
        .margin_bottom(4)
        .x_label_area_size(26)
        .build_cartesian_2d(least - margin..most + margin, 0.0..height)?;
    let percent = |loss: &f64| format!("{}%", (loss * 10.0).round() / 10.0 + 0.0);
    let mut axes = chart.configure_mesh();
    axes.disable_mesh().label_style(FONT).x_labels(6).x_label_formatter(&percent).draw()?;
    for (row, strategy) in strategies.iter().enumerate() {
        chart.draw_series(results.cases.iter().map(|case| {
            // Spread over the row, so that equal losses do not hide each other.
            let offset = 0.2 + 0.6 * f64::from(case.number) / results.cases.len() as f64;
            let at = (case.strategies[strategy].avoidable, height - row as f64 - offset);
            Circle::new(at, 3, colour(*strategy).mix(0.7).filled())
        }))?;
    }
    chart.draw_series(LineSeries::new([(target, 0.0), (target, height)], CAPACITY)).map(drop)
}
