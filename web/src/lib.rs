//! The dashboard.
#![cfg(target_arch = "wasm32")]
