//! Keeps the values of environment variables out of what weir prints.
//!
//! Every value that `env(…)` reads from the environment is treated as a secret. The planner records it here, and
//! messages, plans and scripts are searched for it before they are shown.

use weir_dsl::{hide_passwords, printable};

/// A value of at most this many bytes is hidden only where it is a whole word, since it may be part of many others.
const MAX_SHORT_VALUE_BYTES: usize = 3;

/// The environment variables that a flow has read.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    variables: Vec<EnvVariable>,
}

#[derive(Clone, Debug)]
struct EnvVariable {
    name: String,
    value: String,
}

/// One form in which a variable's value may appear in text.
struct SecretForm<'a> {
    text: String,
    variable_name: &'a str,
}

impl Secrets {
    pub(crate) fn add(&mut self, name: &str, value: &str) {
        if !self.variables.iter().any(|variable| variable.name == name) {
            self.variables.push(EnvVariable { name: name.to_string(), value: value.to_string() });
        }
    }

    /// Replaces each secret value in `text` by `env("NAME")`, and hides the password of any URL that is left. A very
    /// short value is replaced only where it is a whole word.
    pub fn redact(&self, text: &str) -> String {
        hide_passwords(&self.replace_values(text, |name| format!("env(\"{name}\")")))
    }

    /// Replaces each secret value in `text` by `${NAME}`, for a script that someone else fills in.
    pub fn with_placeholders(&self, text: &str) -> String {
        self.replace_values(text, |name| format!("${{{name}}}"))
    }

    /// Returns the name of the first variable whose value passes `test`. With it, a caller can recognise a value that
    /// was derived from a secret, such as a parsed time.
    pub fn find(&self, test: impl Fn(&str) -> bool) -> Option<&str> {
        self.variables.iter().find(|variable| test(&variable.value)).map(|variable| variable.name.as_str())
    }

    /// Replaces each secret value in `text` by what `placeholder` gives for its variable's name.
    fn replace_values(&self, text: &str, placeholder: impl Fn(&str) -> String) -> String {
        let forms = self.forms();
        let mut out = String::new();
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let is_whole_word = |length: usize| {
                !out.ends_with(char::is_alphanumeric) && !rest[length..].starts_with(char::is_alphanumeric)
            };
            let found = forms.iter().find(|SecretForm { text, .. }| {
                rest.starts_with(text.as_str()) && (text.len() > MAX_SHORT_VALUE_BYTES || is_whole_word(text.len()))
            });
            match found {
                Some(form) => {
                    out.push_str(&placeholder(form.variable_name));
                    rest = &rest[form.text.len()..];
                }
                None => {
                    out.push(next);
                    rest = &rest[next.len_utf8()..];
                }
            }
        }
        out
    }

    /// Lists the forms of all values: each as it is, escaped, and split at its commas. The longest come first, so that
    /// a value that starts with another is replaced as a whole.
    fn forms(&self) -> Vec<SecretForm<'_>> {
        let mut forms = Vec::new();
        for EnvVariable { name, value } in &self.variables {
            let escaped = value.escape_debug().to_string();
            let list_items = value.split(',').filter(|item| item.len() > MAX_SHORT_VALUE_BYTES);
            for text in [value.as_str(), &escaped].into_iter().chain(list_items).filter(|text| !text.is_empty()) {
                forms.push(SecretForm { text: text.to_string(), variable_name: name });
                // Errors and plans have already been made printable when they are searched.
                forms.push(SecretForm { text: printable(text), variable_name: name });
            }
        }
        forms.sort_by_key(|form| std::cmp::Reverse(form.text.len()));
        forms
    }
}
