//! Every integration test, in one binary, because linking is slow.
#![cfg(feature = "cli")]
#![allow(unreachable_pub)]

mod agents;
mod cli;
mod cluster;
mod context;
mod crash;
mod dashboard;
mod docs;
mod external;
mod http;
mod library;
mod llama;
mod map;
mod mcp_client;
mod products;
mod providers;
mod ralph;
mod rpc;
mod serve_acp;
mod serve_mcp;
mod serve_sdk;
mod settings;
mod support;
mod terminal;
mod workflow;
mod workspace;
mod worktree;
