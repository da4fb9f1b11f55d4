//! Keeps secrets out of a printed script.
//!
//! A secret is a value that the flow reads by `env`. A printed script has a placeholder such as `${NAME}` in its place,
//! and a submitted script has the value. Any text from the flow must go through one of these methods.

use weir_dsl::hide_passwords;

use super::translator::{Purpose, Translator};
use crate::sql;

impl Translator<'_> {
    /// Replaces each secret in `text` by its placeholder, if the script is for printing.
    pub(super) fn mask(&self, text: &str) -> String {
        match self.purpose {
            Purpose::Printing => self.secrets.with_placeholders(text),
            Purpose::Submitting => text.to_string(),
        }
    }

    /// Masks `text`, and quotes it as a string literal.
    pub(super) fn masked_literal(&self, text: &str) -> String {
        sql::string_literal(&self.mask(text))
    }

    /// Returns `value`, which was computed from `original`. If that has a secret to be masked, returns a placeholder
    /// that tells the user `what` to compute, such as `${user of $URL}`.
    pub(super) fn mask_derived(&self, original: &str, what: &str, value: String) -> String {
        let masked = self.mask(original);
        if masked == original {
            return value;
        }
        format!("${{{what} of {}}}", hide_passwords(&masked).replace("${", "$").replace('}', ""))
    }

    /// Masks a password. It is never printed, even if the flow has it as a literal.
    pub(super) fn mask_password(&self, password: &str) -> String {
        let masked = self.mask(password);
        if masked == password && self.purpose == Purpose::Printing { "${PASSWORD}".into() } else { masked }
    }
}
