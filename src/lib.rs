//! The broker.
mod config;
mod controller;
mod host;
mod metadata;
#[cfg(test)]
mod sim;
mod stored;
mod log;
