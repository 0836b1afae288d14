//! The sandbox and the journal together, with a list for a log.

use std::cell::RefCell;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Workflow;
use super::journal::Journal;
use super::vm::{self, Vm};
use crate::types::{AgentId, Entry, JournalKey, Outcome, Seq};

pub(super) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Up to five edits of `sample`: cuts, and insertions of one of `pieces`.
pub(super) fn mutated(
    sample: &'static str,
    pieces: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let edit = (any::<prop::sample::Index>(), 0..4usize, prop::sample::select(pieces));
    prop::collection::vec(edit, 1..6).prop_map(move |edits| {
        edits.into_iter().fold(sample.to_owned(), |mut text, (at, cut, piece)| {
            let at = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(at..text.floor_char_boundary(at + cut), piece);
            text
        })
    })
}

/// A run's log, and its children: each answers with its prompt and its place in the log.
#[derive(Clone, Default)]
struct World {
    log: Vec<Entry>,
    /// Where the current attempt starts.
    turn_from: usize,
    running: Vec<(JournalKey, String)>,
    prompts: Vec<String>,
    /// Which of the running children ends next, each time.
    order: Vec<usize>,
    failing: Option<&'static str>,
    crash_at: Option<usize>,
}

impl World {
    fn run(&mut self, body: &str) -> (Result<Option<Value>, String>, Journal) {
        let mut journal = Journal::new(false);
        for (at, entry) in self.log.iter().enumerate() {
            let take = if at < self.turn_from { Journal::inherit } else { Journal::record };
            take(&mut journal, Seq(at as u64), entry);
        }
        let journal = Rc::new(RefCell::new(journal));
        let setup = json!({ "args": {}, "most": 50, "setting": "the cap" });
        let vm = Vm::new(Some(body), CancellationToken::new(), <_>::default()).unwrap();
        let result =
            vm.run(&vm::function(body), &setup, &journal, |journal| Ok(self.step(journal)));
        self.log.append(&mut journal.borrow_mut().said);
        (result, journal.take())
    }

    fn step(&mut self, journal: &mut Journal) -> bool {
        let child = AgentId::from_key(1);
        self.log.append(&mut journal.said);
        while let Some((key, call)) = journal.next_start(4) {
            let request: Value = serde_json::from_str(&call.request).unwrap();
            let prompt = request["agent"]["prompt"].as_str().unwrap().to_owned();
            self.log.push(Entry::Called { key: key.clone(), child });
            self.prompts.push(prompt.clone());
            self.running.push((key, prompt));
        }
        assert!(self.running.len() <= 4);
        if self.crash_at.take_if(|at| self.log.len() >= *at).is_some() {
            return false;
        }
        let (key, prompt) = self.running.remove(self.order.pop().unwrap_or(0) % self.running.len());
        let outcome = match self.failing == Some(&prompt) {
            true => Outcome::failed("it broke"),
            false => Outcome::completed(format!("{prompt}@{}", self.log.len())),
        };
        let entry = Entry::Settled { key, child: Some(child), outcome };
        journal.record(Seq(self.log.len() as u64), &entry);
        self.log.push(entry);
        true
    }
}

fn result(body: &'static str) -> Result<Value, String> {
    let run = move || World::default().run(body).0.map(Option::unwrap);
    vm::thread(run).unwrap().join().unwrap()
}

const RACY: &str = "
    let counter = 0
    phase('Race')
    const first = await Promise.race([agent('a'), agent('b'), agent('c')])
    log(first)
    const rest = await pipeline(['x', 'x', 'bad', 'y', 'z'], (item) => agent(item),
      (text) => agent(`${text} as ${counter++}`))
    return [first, rest]";

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_crash_anywhere_changes_neither_the_result_nor_the_log(
        order in prop::collection::vec(0..4usize, 13),
        crash_at in 0..20usize,
    ) {
        let mut steady = World { order, failing: Some("bad"), ..World::default() };
        let mut crashing = World { crash_at: Some(crash_at), ..steady.clone() };
        prop_assert_eq!(crashing.run(RACY).0, Ok(None));
        prop_assert_eq!(crashing.run(RACY).0, steady.run(RACY).0);
        prop_assert_eq!(crashing.log, steady.log);
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn splitting_off_a_damaged_meta_never_panics_or_moves_a_line(source in mutated(
        "// a\n/* b */ export const meta = {\n  name: 'é', description: \"d\", phases: [{ title: 't' }],\n}\nreturn 1",
        &["", "/", "*", "\n", "{", "}", "'", "é", "#!", "\u{feff}", "export"],
    )) {
        if let Ok((_, body)) = super::meta::split(&source) {
            prop_assert_eq!(body.matches('\n').count(), source.matches('\n').count());
        }
    }
}

#[test]
fn a_new_attempt_reuses_successes_by_content_and_retries_only_failures() {
    let mut world = World { failing: Some("bad"), order: vec![1, 1, 1], ..World::default() };
    let first = "return parallel(['twin', 'bad', 'twin'].map((p) => () => agent(p)))";
    assert_eq!(world.run(first).0, Ok(Some(json!(["twin@5", null, "twin@4"]))));

    (world.turn_from, world.failing, world.prompts) = (world.log.len(), None, Vec::new());
    let edited = "return parallel(['new', 'twin', 'twin', 'bad'].map((p) => () => agent(p, { label: 'x' })))";
    let (value, journal) = world.run(edited);
    assert_eq!(value, Ok(Some(json!(["new@8", "twin@5", "twin@4", "bad@9"]))));
    assert_eq!(world.prompts, ["new", "bad"]);
    let result = journal.tally.result(crate::StopReason::Completed, "");
    assert_eq!((result.agents_spawned, result.reused, result.retried), (4, 2, 1));
}

#[test]
fn reused_results_arrive_in_their_old_order_so_a_race_keeps_its_winner() {
    let mut world = World { order: vec![0, 1], ..World::default() };
    let script = "return agent('after ' + await Promise.race([agent('a'), agent('b')]))";
    let first = world.run(script).0;
    (world.turn_from, world.prompts) = (world.log.len(), Vec::new());
    assert_eq!(world.run(script).0, first);
    assert_eq!(world.prompts, [""; 0]);
}

#[test]
fn a_throw_in_a_branch_gives_null_and_a_warning_with_its_line() {
    let (value, journal) =
        World::default().run("return pipeline([1, 2],\n(n) => n > 1 ? oops : n)");
    assert_eq!(value, Ok(Some(json!([1, null]))));
    assert_eq!(
        journal.tally.result(crate::StopReason::Completed, "").warnings,
        ["line 2: ReferenceError: oops is not defined\n    (n) => n > 1 ? oops : n)"]
    );
}

#[test]
fn misuse_fails_the_script_and_names_the_cause() {
    for (script, fault) in [
        ("\n\nnull.x", "line 3: TypeError"),
        ("await parallel([\n() => agent('')])", "line 2: Error: the prompt of agent() must be"),
        ("await parallel([() => agent('a', { efort: 1 })])", "no option `efort`"),
        ("throw null", "threw null"),
        ("await parallel([agent('a')])", "takes a list of functions"),
        ("await pipeline(Array(51).fill('a'), (p) => agent(p))", "50 agents, which is the cap"),
        ("return { all: [agent('a')] }", "the result.all[0] is a Promise, which is not plain"),
        ("return [NaN]", "the result[0] is NaN"),
        ("const a = []; a.push(a); return a", "holds itself"),
        ("return Date.now()", "Date.now() would differ"),
        ("return new (new Date(0).constructor)()", "new Date() would differ"),
        ("return Math.random()", "Math.random() would differ"),
        ("return performance.now()", "performance is not defined"),
        ("throw { code: 7 }", r#"{"code":7}"#),
        ("await agent('a'); await new Promise(() => {})", "nothing can settle"),
        ("const f = () => f() + 1; await parallel([f])", "Maximum call stack"),
        (
            "const a = []; await parallel([() => { for (;;) a.push(new ArrayBuffer(5e7)) }])",
            "256 MiB",
        ),
    ] {
        let error = result(script).unwrap_err();
        assert!(error.contains(fault), "{script}: {error}");
    }
}

#[test]
fn a_script_that_never_pauses_is_stopped_whatever_it_catches() {
    let scripts = [
        "await agent('a')\nfor (;;) try { for (;;) {} } catch {}",
        "for (;;) await null",
        "/(a+)+$/.test('a'.repeat(99) + 'b')",
    ];
    for thread in scripts.map(|script| std::thread::spawn(move || result(script))) {
        let error = thread.join().unwrap().unwrap_err();
        assert!(error.contains("computed for 5 s"), "{error}");
    }
}

#[test]
fn half_an_emoji_and_undefined_become_plain_json() {
    assert_eq!(
        result(
            "const half = '😀'.slice(0, 1); log(half); return [await agent(half), half, { a: undefined }, new Date(0).getTime()]"
        ),
        Ok(json!(["\u{fffd}@2", "\u{fffd}", {}, 0]))
    );
}

#[test]
fn a_script_is_refused_with_the_line_of_its_fault_before_anything_runs() {
    let deep = format!("export const meta = {}", "[".repeat(1_000_000));
    for (script, fault) in [
        (
            "export const meta = {\r\n name: 'a', description: 'b' }\r\nlet = = 1",
            "line 3: SyntaxError",
        ),
        ("if (1) {\nreturn 1", "line 2: SyntaxError"),
        ("// note\nexport const meta = {\n name: make() }", "line 3: meta must be a plain literal"),
        (&deep, "meta must be a plain literal"),
        (
            "export const meta = { nme: 'a', description: 'b', phases: [{}] }",
            "meta.name must be a non-empty string; meta.nme is unknown; did you mean `name`?; \
             meta.phases[0].title must be a non-empty string",
        ),
    ] {
        let error = Workflow::script(script).unwrap_err().message;
        assert!(error.contains(fault), "{error}");
    }
}
