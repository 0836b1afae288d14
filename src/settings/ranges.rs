//! The values that numeric settings may take.

use super::Settings;
use crate::types::{Error, Result};

/// The longest time that a setting may hold: a year.
const MAX_SECONDS: f64 = 365.0 * 86_400.0;

impl Settings {
    /// Refuses values that parse but cannot work.
    pub(crate) fn validate(&self) -> Result<()> {
        let slots = self.endpoints.values().filter_map(|endpoint| endpoint.slots).min();
        let model_slots = self.models.values().filter_map(|model| model.slots).min();
        let ranges = [
            ("limits.max_running", self.limits.max_running as f64, 1.0, 1e6),
            ("limits.max_steps", self.limits.max_steps.into(), 1.0, f64::MAX),
            ("limits.max_cost_usd", self.limits.max_cost_usd.unwrap_or(0.0), 0.0, f64::MAX),
            ("endpoints.NAME.slots", slots.unwrap_or(1) as f64, 1.0, 1e6),
            ("models.NAME.slots", model_slots.unwrap_or(1) as f64, 1.0, 1e6),
            ("model.context_window", self.model.context_window as f64, 1024.0, 1e12),
            ("model.idle_timeout_s", self.model.idle_timeout_s, 0.001, MAX_SECONDS),
            ("model.first_token_timeout_s", self.model.first_token_timeout_s, 0.001, MAX_SECONDS),
            ("jobs.linger_s", self.jobs.linger_s, 0.0, MAX_SECONDS),
        ];
        let providers = self.providers.values().flat_map(|provider| {
            [
                ("providers.NAME.max_running", provider.max_running as f64, 1.0, 1e6),
                ("providers.NAME.start_timeout_s", provider.start_timeout_s, 0.001, MAX_SECONDS),
                ("providers.NAME.idle_timeout_s", provider.idle_timeout_s, 0.001, MAX_SECONDS),
            ]
        });
        let mut ranges = ranges.into_iter().chain(providers);
        match ranges.find(|(_, value, low, high)| !(low..=high).contains(&value)) {
            Some((key, value, low, _)) if value < low => {
                Err(Error::invalid(format!("{key} is {value}; it must be at least {low}")))
            }
            Some((key, value, _, high)) => {
                Err(Error::invalid(format!("{key} is {value}; it must be at most {high}")))
            }
            None => Ok(()),
        }
    }
}
