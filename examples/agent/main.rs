//! A scripted agent whose CRM goes down while its search stays up.
//!
//! Run it with `cargo run --example agent`. `tools.rs` is the part to copy.

mod servers;
mod story;
mod tools;

#[tokio::main]
async fn main() -> Result<(), tower_seawall::BoxError> {
    story::tell().await?;
    Ok(())
}
