//! What every back end must do. Each case runs on SQLite and, with `--ignored`, on PostgreSQL.

#[cfg(feature = "postgres")]
#[path = "../../tests/it/cluster/server.rs"]
mod server;

use std::sync::Arc;

use futures::future::join_all;

use super::{Backend, Batch, Lease, NewNode, NewTree, NodeUpdate, Sqlite, Store};
use crate::ports::{AgentQuery, AgentScope, LogQuery, Order, Receipt, TreeQuery};
use crate::types::{
    AgentId, AgentKind, AgentStatus, Descriptor, Entry, ErrorKind, Inbox, Logged, Mail, MailKind,
    Outcome, Profile, Sender, Seq, Setup, State, Tally, Timestamp, TreeId, TreeStatus,
};

/// Text that databases like to alter or refuse.
const AWKWARD: &str = "nul \0 \u{1} \u{1}0 \u{1}1 \\u0000 '?1' $1 é 🐦";

/// Opens the store as one more process would.
type Open<'a> = &'a dyn Fn() -> Store;

fn store(backend: impl Backend) -> Store {
    Store::new(Arc::new(backend), Some("service"))
}

macro_rules! on_both {
    ($($case:ident,)*) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                let (file, owners) = (folder.path().join("db"), folder.path().join("owners"));
                super::$case(&|| super::store(super::Sqlite::open(&file, owners.clone()).unwrap()))
                    .await;
            }
        )*}

        #[cfg(feature = "postgres")]
        mod on_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                let server = super::server::Server::new();
                let open = || crate::store::Postgres::open(&server.url(), &<_>::default(), None);
                super::$case(&|| super::store(open().unwrap())).await;
            }
        )*}
    };
}

on_both! {
    another_process_reads_back_exactly_what_was_committed,
    a_tree_has_one_owner_and_a_claim_fences_the_last,
    of_processes_that_claim_at_once_one_wins,
    a_batch_that_fails_leaves_nothing_and_spares_its_neighbours,
    an_order_is_kept_once_and_in_order_until_it_is_answered,
    lists_come_in_order_and_in_pages,
    a_removed_tree_leaves_nothing_and_frees_its_key,
}

fn running() -> Batch {
    Batch { tally: Tally { status: TreeStatus::Running, ..<_>::default() }, ..<_>::default() }
}

fn node(lineage: &[AgentId]) -> NewNode {
    let (id, parent) = (lineage[lineage.len() - 1], lineage.iter().rev().nth(1).copied());
    NewNode {
        id,
        lineage: lineage.into(),
        descriptor: Arc::new(Descriptor { parent, label: AWKWARD.into(), ..<_>::default() }),
        profile: Profile::default().into(),
        state: State { status: AgentStatus::Running, ..<_>::default() },
        answers: Vec::new(),
    }
}

fn note(tree: TreeId, seq: u64) -> Logged {
    let entry = Entry::Reminder { text: AWKWARD.into() };
    Logged { seq: Seq(seq), agent: tree.root(), parent: None, at: Timestamp(seq), entry }
}

fn notes(tree: TreeId, seqs: impl IntoIterator<Item = u64>) -> Batch {
    Batch { log: seqs.into_iter().map(|seq| note(tree, seq).into()).collect(), ..running() }
}

async fn try_plant(store: &Store, key: &str, at: u64) -> Option<Lease> {
    let id = TreeId::random();
    let mut batch = Batch {
        setup: Some(Setup { instructions: AWKWARD.into(), ..<_>::default() }),
        profiles: vec![Profile::default().into()],
        created: vec![node(&[id.root()])],
        ..running()
    };
    batch.tally.updated_at = Timestamp(at);
    let (key, label, workspace) = (Some(key.into()), AWKWARD.into(), format!("/{}", at % 2).into());
    let tree = NewTree { key, label, kind: AgentKind::Agent, workspace };
    store.create(id, tree, &batch).await.unwrap()
}

async fn plant(store: &Store, key: &str) -> (TreeId, Lease) {
    let lease = try_plant(store, key, 0).await.unwrap();
    (lease.tree, lease)
}

async fn log(store: &Store, tree: TreeId) -> Vec<Logged> {
    store.log_page(LogQuery::tree(tree).limit(usize::MAX)).await.unwrap()
}

async fn another_process_reads_back_exactly_what_was_committed(open: Open<'_>) {
    let (writer, reader) = (open(), open());
    let (tree, lease) = plant(&writer, AWKWARD).await;
    let root = tree.root();
    let mail = |seq| Mail {
        seq: Seq(seq),
        from: Sender::Operator,
        kind: MailKind::Message,
        status: String::new(),
        text: AWKWARD.repeat(50_000),
        wakes: false,
    };
    let posted = (1..=3).map(|seq| ((root, Seq(seq)), mail(seq))).collect();
    writer.commit(lease, &Batch { posted, ..notes(tree, 1..=2000) }).await.unwrap();
    let state = State { status: AgentStatus::Idle, steps: 7, ..<_>::default() };
    let answers = vec![Outcome::completed(AWKWARD)];
    let update = NodeUpdate { id: root, state: state.clone(), answers: Some(answers.clone()) };
    let last =
        Batch { updated: vec![update], claimed: vec![(root, Seq(1))], release: true, ..running() };
    writer.commit(lease, &last).await.unwrap();

    assert_eq!(log(&reader, tree).await, Vec::from_iter((1..=2000).map(|seq| note(tree, seq))));
    let page = reader.log_page(LogQuery::agent(root).after(Seq(5)).until(Seq(7))).await.unwrap();
    assert_eq!(page, [note(tree, 6), note(tree, 7)]);
    let info = reader.tree_by_key(AWKWARD).await.unwrap().unwrap();
    assert_eq!((info.id, info.key.as_deref(), &*info.label), (tree, Some(AWKWARD), AWKWARD));
    let claim = reader.claim(tree).await.unwrap();
    let mut inbox = Inbox::default();
    (2..=3).for_each(|seq| inbox.push(mail(seq)));
    let [found] = &claim.nodes[..] else { panic!("the root is not alone") };
    assert_eq!((&found.state, &found.answers), (&state, &answers));
    assert!(found.inbox == inbox);
    assert_eq!((claim.tally, &*claim.setup.instructions), (last.tally, AWKWARD));
}

async fn a_tree_has_one_owner_and_a_claim_fences_the_last(open: Open<'_>) {
    let (first, second, third) = (open(), open(), open());
    let (tree, old) = plant(&first, "key").await;
    assert!(try_plant(&second, "key", 0).await.is_none());
    assert_eq!(second.claim(tree).await.err().unwrap().kind, ErrorKind::Owned);
    assert_eq!(first.due().await.unwrap(), (vec![tree], 0));
    assert_eq!(second.due().await.unwrap(), (vec![], 1));

    first.abandon(old).await.unwrap();
    let new = second.claim(tree).await.unwrap().lease;
    assert_eq!(first.commit(old, &notes(tree, [1])).await.unwrap_err().kind, ErrorKind::Owned);
    second.commit(new, &notes(tree, [2])).await.unwrap();
    assert_eq!(log(&first, tree).await, [note(tree, 2)]);

    second.close().await;
    assert_eq!(second.commit(new, &running()).await.unwrap_err().kind, ErrorKind::Draining);
    assert_eq!(third.due().await.unwrap(), (vec![tree], 0));
    let lease = third.claim(tree).await.unwrap().lease;
    third.commit(lease, &Batch { release: true, ..<_>::default() }).await.unwrap();
    assert_eq!(third.due().await.unwrap(), (vec![], 0));
}

async fn of_processes_that_claim_at_once_one_wins(open: Open<'_>) {
    let stores = [open(), open(), open()];
    for key in 0..20 {
        let (tree, lease) = plant(&stores[0], &key.to_string()).await;
        stores[0].abandon(lease).await.unwrap();
        let claims = join_all(stores.iter().map(|store| store.claim(tree))).await;
        let refusals: Vec<_> = claims.into_iter().filter_map(|it| Some(it.err()?.kind)).collect();
        assert_eq!(refusals, [ErrorKind::Owned; 2]);
    }
}

async fn a_batch_that_fails_leaves_nothing_and_spares_its_neighbours(open: Open<'_>) {
    let store = &open();
    let trees = join_all(["a", "b", "c", "d"].map(|key| plant(store, key))).await;
    let commits = trees.iter().zip([2, 2, 1, 2]).map(|(&(tree, lease), second)| async move {
        let failure = store.commit(lease, &notes(tree, [1, second])).await.err();
        (failure.map(|error| error.kind), log(store, tree).await.len())
    });
    assert_eq!(
        join_all(commits).await,
        [(None, 2), (None, 2), (Some(ErrorKind::Store), 0), (None, 2)]
    );
}

async fn an_order_is_kept_once_and_in_order_until_it_is_answered(open: Open<'_>) {
    let (owner, sender) = (open(), open());
    let (tree, lease) = plant(&owner, "key").await;
    for (key, text) in [(AWKWARD, "one"), ("a", "two"), (AWKWARD, "again")] {
        let order = Order::Send { to: tree.root(), text: text.into(), steer: false };
        sender.post(key, &order).await.unwrap();
    }
    let waiting = async |store: &Store| {
        let text = |(key, order)| match order {
            Order::Send { text, .. } => format!("{key}: {text}"),
            _ => key,
        };
        Vec::from_iter(store.open_orders().await.unwrap().into_iter().map(text))
    };
    assert_eq!(waiting(&owner).await, [&format!("{AWKWARD}: one"), "a: two"]);
    assert_eq!(waiting(&sender).await, [""; 0]);
    assert!(sender.answer(tree, AWKWARD).await.unwrap().is_none());

    let answers = vec![(AWKWARD.into(), Ok(Receipt { message: Some(Seq(9)), ..<_>::default() }))];
    owner.commit(lease, &Batch { answers, ..running() }).await.unwrap();
    assert_eq!(waiting(&owner).await, ["a: two"]);
    let receipt = sender.answer(tree, AWKWARD).await.unwrap().unwrap().unwrap();
    assert_eq!(receipt.message, Some(Seq(9)));
}

async fn lists_come_in_order_and_in_pages(open: Open<'_>) {
    let store = open();
    let mut leases = Vec::new();
    for at in 0..4 {
        leases.push(try_plant(&store, &at.to_string(), at).await.unwrap());
    }
    let keys = async |workspace: Option<&str>, after, limit| {
        let query = TreeQuery { workspace: workspace.map(Into::into), after, limit };
        String::from_iter(store.trees(&query).await.unwrap().into_iter().flat_map(|tree| tree.key))
    };
    assert_eq!(keys(None, None, 3).await, "321");
    assert_eq!(keys(None, Some(leases[2].tree), 9).await, "10");
    assert_eq!(keys(Some("/1"), None, 9).await, "31");

    let tree = leases[0].tree;
    let [root, a, b, c] = [0, 1, 2, 300].map(|ordinal| tree.agent(ordinal));
    let created = vec![node(&[root, a]), node(&[root, b]), node(&[root, a, c])];
    let updated = vec![NodeUpdate { id: b, state: State::default(), answers: Some(Vec::new()) }];
    store.commit(leases[0], &Batch { created, updated, ..running() }).await.unwrap();
    let ids = async |of, scope, after| {
        let agents = store.agents_page(AgentQuery { after, ..AgentQuery::new(of, scope) }).await;
        Vec::from_iter(agents.unwrap().into_iter().map(|agent| agent.id))
    };
    assert_eq!(ids(root, AgentScope::Children, None).await, [a, b]);
    assert_eq!(ids(root, AgentScope::Descendants, None).await, [a, c, b]);
    assert_eq!(ids(root, AgentScope::Descendants, Some(a)).await, [c, b]);
    assert_eq!(ids(a, AgentScope::Subtree, None).await, [a, c]);
    assert_eq!(ids(root, AgentScope::Working, None).await, [root, a, c]);
    assert_eq!(store.resolve(&c.to_string()).await, Ok(c));
}

async fn a_removed_tree_leaves_nothing_and_frees_its_key(open: Open<'_>) {
    let store = open();
    let ((tree, lease), (other, kept)) = (plant(&store, "a").await, plant(&store, "b").await);
    store.commit(lease, &notes(tree, [1])).await.unwrap();
    store.commit(kept, &notes(other, [1])).await.unwrap();
    store.remove(tree).await.unwrap();
    assert_eq!(store.tree(tree).await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(store.node(tree.root()).await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!((log(&store, tree).await, log(&store, other).await), (vec![], vec![note(other, 1)]));
    assert!(try_plant(&store, "a", 0).await.is_some());
}
