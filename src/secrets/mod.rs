//! Masks secret values in text, and identifies secret files by name.

mod mask;
pub(crate) mod secret_files;

pub(crate) use mask::{MaskedStream, Masker};
