//! Golden tests of what released versions store and exchange.
//!
//! These tests use only the binary, and share no code with the product or the other tests, so that
//! no refactoring can change both sides at once. Version 0.1.0 passes them too.

#![allow(unreachable_pub, clippy::unwrap_used, reason = "these lints are for the library")]

mod exchanged_formats;
mod harness;
mod stored_state;
