//! The simulator's scenario file.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match seawall_cli::Scenario::parse("fuzz", text) {
        Ok(scenario) => assert!(!scenario.cases().is_empty()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
