//! A product's process from its start to its end, and the report of whatever goes wrong with it.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::fault::is_about_account;
use super::{Dialect, External, Fault, Heard, Link, Site, Turn};
use crate::ports::{Session, SessionContext, StartError, StartRequest, unsupported};
use crate::process::blocking;
use crate::types::text::clip;
use crate::types::{Outcome, Pause, PauseCause};

/// How long a product has to answer an interrupt or a farewell.
const PARTING: Duration = Duration::from_secs(3);
const CAUSE_BYTES: usize = 2000;

pub(super) struct Conversation {
    /// None once the program has been ended.
    link: Option<Link>,
    dialect: Box<dyn Dialect>,
    site: Site,
}

impl Conversation {
    pub(super) async fn open(
        provider: &External,
        request: &StartRequest,
    ) -> Result<Self, StartError> {
        let External { name, config, .. } = provider;
        // Without it the product might fall back to another account or endpoint.
        if let Some(lost) = config.needs_env.iter().find(|it| !config.env.0.contains_key(*it)) {
            let message = format!(
                "the tree was started with providers.{name}.env.{lost}, whose value is never \
                 stored. Give it again, with the same --config or --set"
            );
            return Err(StartError::Paused(Pause::new(PauseCause::Endpoint, message)));
        }
        let unstarted = |error| StartError::Failed(format!("{name} cannot start: {error:#}"));
        let (own, request) = (provider.clone(), request.clone());
        let (site, launch) = blocking(|| Site::prepare(own, request)).await.map_err(unstarted)?;
        let piped = launch.piped().await.map_err(unstarted)?;
        let mut link = Link::new(piped, Duration::from_secs_f64(config.start_timeout_s));
        match provider.product().greet(&mut link, &site).await {
            Ok(dialect) => Ok(Self { link: Some(link), dialect, site }),
            Err(Fault::Lacks(what)) => {
                link.close().await;
                Err(StartError::Refused(unsupported(name, &what)))
            }
            Err(fault) => Err(match report(&site, link, fault, true).await {
                Ok(cause) => StartError::Failed(cause),
                Err(pause) => StartError::Paused(pause),
            }),
        }
    }
}

#[async_trait]
impl Session for Conversation {
    async fn turn(&mut self, prompt: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause> {
        cx.within_budget()?;
        let Self { dialect, site, .. } = self;
        let Some(mut link) = self.link.take() else {
            return Ok(Outcome::failed("its program has ended"));
        };
        let schema = site.request.output_schema.as_ref().filter(|_| !dialect.has_schema());
        let prompt = worded(prompt, schema);
        dialect.prompt(&mut link, &prompt);

        let mut turn = Turn::new(&mut link, site, cx);
        let ending = follow(&mut **dialect, &mut turn).await;
        let (said, halt) = (turn.finish(&prompt, ending.is_ok()), turn.halt.take());
        let outcome = match (ending, halt) {
            (Ok(outcome), _) if outcome.is_completed() => turn.answer(outcome, said),
            (_, Some(Halt::Paused(pause))) => {
                self.link = Some(link);
                return Err(pause);
            }
            (_, Some(Halt::Ended(outcome))) => outcome.with_text(said),
            (Ok(outcome), None) => {
                let error = outcome.error.as_deref().map(|cause| site.without_values(cause));
                Outcome { error, ..outcome }.with_text(said)
            }
            (Err(fault), None) => {
                let is_start = !link.has_spoken;
                let cause = report(site, link, fault, is_start).await?;
                return Ok(Outcome::failed(cause).with_text(said));
            }
        };
        self.link = Some(link);
        Ok(outcome)
    }

    async fn close(self: Box<Self>) {
        let Self { link, dialect, site } = *self;
        if let Some(mut link) = link {
            if let Some((method, params)) = dialect.farewell().filter(|_| !link.is_broken) {
                link.allow(PARTING);
                link.call(method, params).await.ok();
            }
            link.close().await;
        }
        blocking(|| drop(site)).await;
    }
}

/// What comes of a turn that is being ended from our side, unless it completes first.
pub(super) enum Halt {
    Ended(Outcome),
    Paused(Pause),
}

/// Hears the product out. Once the turn is halted, it has a moment to stop in good order.
async fn follow(dialect: &mut dyn Dialect, turn: &mut Turn<'_>) -> Result<Outcome, Fault> {
    let idle = Duration::from_secs_f64(turn.site.provider.config.idle_timeout_s);
    turn.link.begin_turn(idle);
    let mut is_interrupted = false;
    loop {
        if turn.halt.is_some() && !std::mem::replace(&mut is_interrupted, true) {
            if !dialect.interrupt(turn.link) {
                return Err(Fault::Child("it cannot be interrupted".into()));
            }
            turn.link.allow(PARTING);
        }
        let is_starting = !turn.link.has_spoken;
        let message = tokio::select! {
            biased;
            () = turn.cx.cancelled(), if !is_interrupted => {
                turn.halt = Some(Halt::Ended(Outcome::cancelled()));
                continue;
            }
            message = turn.link.next() => message?,
        };
        if is_starting && !is_interrupted {
            turn.link.begin_turn(idle);
        }
        match dialect.hear(message, turn).await? {
            Heard::End(outcome) => return Ok(outcome),
            Heard::Progress if !is_interrupted => turn.link.allow(idle),
            Heard::Progress | Heard::Noise => {}
        }
    }
}

/// `prompt` as a product gets it.
fn worded(prompt: &str, schema: Option<&Value>) -> String {
    // Products take a leading slash for one of their own commands.
    let lead = if prompt.trim_start().starts_with('/') { "Your task:\n" } else { "" };
    let format = schema.map(|schema| {
        format!(
            "\n\nYour final message must be nothing but JSON that fits this JSON Schema:\n{schema}"
        )
    });
    format!("{lead}{prompt}{}", format.unwrap_or_default())
}

/// Ends the program and words its fault: as the cause of one child's failure, or as a pause.
async fn report(site: &Site, link: Link, fault: Fault, is_start: bool) -> Result<String, Pause> {
    let (name, stage) = (&site.provider.name, link.stage);
    let ending = site.without_values(&link.close().await);
    let (Fault::Child(cause) | Fault::Account(cause) | Fault::Lacks(cause)) = &fault;
    let cause = site.without_values(cause);
    let report = format!("{name} failed at {stage}: {} ({ending})", clip(&cause, CAUSE_BYTES, ""));
    // Later on, standard error may quote anything that the agent came across.
    if matches!(fault, Fault::Account(_)) || (is_start && is_about_account(&ending)) {
        let message =
            format!("{report}. Log in to {name} again, or wait until its limit is lifted");
        Err(Pause::new(PauseCause::Endpoint, message))
    } else if is_start && ending.starts_with("exit code 127") {
        Ok(format!("{report}. Install it, or set providers.{name}.command"))
    } else {
        Ok(report)
    }
}
