//! The binary on corrupt data directories, and the growth and compaction of segment files.

#![cfg(feature = "cli")]

mod catalog;
#[allow(dead_code, reason = "these tests use only part of it")]
#[path = "../cli/command_runner.rs"]
mod command_runner;
mod compaction;
mod error_texts;
mod fixture;
mod format_1;
mod journal;
mod segments;
mod streams;
#[path = "../support/mod.rs"]
mod support;
