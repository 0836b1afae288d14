//! `demo --serve`: the dashboard, on two trees of the scripted model.

use std::path::Path;

use anyhow::Result;
use rookery::testing::ScriptedModel;
use rookery::workflow::Workflow;
use rookery::{Runtime, Settings, TreeRequest};
use serde_json::json;

use super::{files, script};
use crate::cli::format::note;
use crate::cli::serve::{Serve, listen};
use crate::cli::signals::Signals;
use crate::cli::site::Site;

const SETTINGS: &str = r#"
sandbox.mode = "read-only"
limits.max_running = 8
models."scripted/default".prices = { input = 3.0, output = 15.0 }
"#;

/// The number in a prompt sets how long the scripted model thinks about it.
const WORKFLOW: &str = "
export const meta = { name: 'Survey, then recheck', description: 'Reads each file twice.' }
const survey = (file, n) => agent(`Survey file ${8 + n * 7 % 25}: ${file}`, { label: file })
phase('Survey')
const first = await parallel(args.map((file, n) => () => survey(file, n)))
phase('Recheck')
const second = await parallel(args.map((file, n) => () => survey(file, n + 3)))
return first.filter((finding, n) => finding === second[n])
";

pub(super) async fn serve(site: &Site, db: &Path, folder: &Path, args: Serve) -> Result<()> {
    let signals = Signals::catch()?;
    let mut settings = Settings::default();
    settings.merge_toml(SETTINGS)?;
    let model = ScriptedModel::new(script::answer).unrecorded();
    let builder = Runtime::builder(settings).store(db).workspace(folder).model("scripted", model);
    let builder = builder.private(&site.folder).agent_tools().workspace_tools();
    let runtime = builder.build().await?;

    let names =
        files(folder).filter_map(|file| Some(file.strip_prefix(folder).ok()?.to_str()?.to_owned()));
    let workflow = Workflow::script(WORKFLOW)?.args(json!(names.take(30).collect::<Vec<_>>()));
    runtime.start(script::TASK).await?;
    runtime.start_workflow(workflow, TreeRequest::default()).await?;
    note("The model in this demo is scripted, and its prices are made up. Ctrl-C ends it.");
    listen(site, &runtime, folder.into(), args, signals).await
}
