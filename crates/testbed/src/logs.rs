//! Captured `tracing` output.

use std::{
    io,
    sync::{Arc, Mutex},
};

use tracing::{Level, subscriber::DefaultGuard};

/// What this thread logs, until this is dropped.
#[derive(Debug)]
pub struct Logs {
    text: Text,
    _guard: DefaultGuard,
    _second: tracing::Dispatch,
}

#[derive(Clone, Debug, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Logs {
    /// Captures events at `level` and above.
    pub fn capture(level: Level) -> Self {
        let text = Text::default();
        let writer = text.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(level).with_ansi(false).without_time();
        // With only one subscriber alive, tracing lets whichever test's thread first reaches a log
        // line decide whether it is on for every thread.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        let _guard = tracing::subscriber::set_default(
            subscriber.with_writer(move || writer.clone()).finish(),
        );
        Self { text, _guard, _second }
    }

    /// The lines so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock().unwrap()).into_owned()
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
