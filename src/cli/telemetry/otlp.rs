//! Exporting spans to an OpenTelemetry collector.

use std::env;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rookery::log::SPANS_TARGET;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;

use super::AnyLayer;
use crate::cli::format::note;

pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    /// Adds a layer that exports, if OpenTelemetry's usual variables name a collector.
    pub(super) fn start(layers: &mut Vec<AnyLayer>) -> Option<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"))?;
        let exporter = (SpanExporter::builder().with_http().build())
            .inspect_err(|error| note(format_args!("rookery: no spans are exported: {error}")))
            .ok()?;
        let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "rookery".into());
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder().with_service_name(service).build())
            .with_batch_exporter(exporter)
            .build();
        let wants_content = variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let filter = Targets::new()
            .with_target(SPANS_TARGET, Level::INFO)
            .with_target(rookery::log::CONTENT_TARGET, wants_content.then_some(Level::TRACE));
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("rookery"));
        layers.push(layer.with_location(false).with_threads(false).with_filter(filter).boxed());
        Some(Self(provider))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            note(format_args!("rookery: the last spans were not exported: {error}"));
        }
    }
}
