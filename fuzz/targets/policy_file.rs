//! The policy file, its routes and its errors.

#![no_main]

use tower_seawall::Policies;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Policies>() {
        // What loads must also run, and reload.
        Ok(policies) => policies.clone().http().unwrap().reload(policies).unwrap(),
        Err(error) => {
            assert!(!error.to_string().is_empty());
            assert!(error.line().is_none_or(|line| line <= text.split('\n').count()));
        }
    }
});
