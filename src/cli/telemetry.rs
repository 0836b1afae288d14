//! Where logs, spans and metrics go. A span that no layer wants is never made.

#[cfg(feature = "otlp")]
mod otlp;

use std::env;

use rookery::log::SPANS_TARGET;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::serve::http::Meter;

type AnyLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// Sends the last spans when it is dropped.
pub(super) struct Telemetry {
    #[cfg(feature = "otlp")]
    _exporter: Option<otlp::Exporter>,
}

impl Telemetry {
    /// Sets the process's subscriber. Only one that `serves` keeps metrics.
    pub(super) fn start(serves: bool) -> Self {
        let filter = env::var("ROOKERY_LOG").ok().and_then(|filter| filter.parse().ok());
        let filter = filter.unwrap_or_else(|| Targets::new().with_target("rookery", Level::WARN));
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time();
        let lines = lines.with_target(false).with_ansi(false).with_filter(filter);
        let mut layers: Vec<AnyLayer> = vec![lines.boxed()];
        if serves {
            let spans = Targets::new().with_target(SPANS_TARGET, Level::DEBUG);
            layers.push(Meter.with_filter(spans).boxed());
        }
        let telemetry = Self {
            #[cfg(feature = "otlp")]
            _exporter: otlp::Exporter::start(&mut layers),
        };
        tracing_subscriber::registry().with(layers).init();
        telemetry
    }
}
