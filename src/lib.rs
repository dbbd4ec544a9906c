//! The broker.
mod config;
mod controller;
mod host;
mod metadata;
mod peer;
mod quorum;
#[cfg(test)]
mod sim;
mod stored;
mod log;
