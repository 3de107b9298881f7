//! An error as a result that an agent can act on.

use crate::{Error, ErrorKind, error::Stage};

/// Tells a model that a tool cannot be used now, and what to do about it.
///
/// It holds neither the call's arguments nor an inner error's text. With the `serde` feature it
/// serialises under these field names.
///
/// ```
/// use tower_seawall::{CircuitBreakerLayer, ErrorKind, Protect, ToolUnavailable};
///
/// # async fn search() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main] async fn main() {
/// let breaker = CircuitBreakerLayer::on_error("search-api");
/// breaker.force_open();
///
/// let error = breaker.run(search).await.unwrap_err();
/// let result = ToolUnavailable::of("search", &error).unwrap();
/// assert_eq!(result.reason, ErrorKind::CircuitOpen);
/// assert_eq!(result.message, "search is unavailable");
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ToolUnavailable {
    /// The tool, by the name that the model knows.
    pub tool: String,
    /// Why it gave no answer.
    pub reason: ErrorKind,
    /// How long to wait, rounded up, where that is known.
    pub retry_after_ms: Option<u64>,
    /// Whether making the same call again, after that wait, can help.
    pub retryable: bool,
    /// Whether the call reached the tool, so that making it again could repeat its effect.
    pub may_have_run: bool,
    /// A plain sentence, such as "search is unavailable for about 30 s".
    pub message: String,
}

impl ToolUnavailable {
    /// The result for a rejection, a timeout, or a failure that outlasted the retries.
    ///
    /// It is `None` for any other error. That is the tool's own answer, such as "no such record",
    /// and the model needs its text to correct the call.
    pub fn of(tool: impl Into<String>, error: &Error) -> Option<Self> {
        let (reason, stage) = (error.kind(), error.stage());
        if reason == ErrorKind::Inner && stage == Stage::Sent && !error.gave_up() {
            return None;
        }
        let tool = tool.into();
        let is_past_deadline = reason == ErrorKind::Timeout && stage != Stage::Sent;
        Some(Self {
            message: error.summary(&tool),
            tool,
            reason,
            retry_after_ms: error
                .retry_after()
                .map(|wait| wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)),
            retryable: reason != ErrorKind::LoopDetected && !is_past_deadline,
            may_have_run: error.may_have_run(),
        })
    }
}

impl std::fmt::Display for ToolUnavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}
