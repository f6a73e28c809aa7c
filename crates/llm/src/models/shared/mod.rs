//! What the architectures have in common: most of their settings, and their layers.

mod config;
mod config_gguf;
mod config_json;
mod net;
mod rope;

pub(super) use self::config::{Config, Habits};
pub(super) use self::net::Name;
pub(crate) use self::net::{Cost, Inputs, Net, Stage};
