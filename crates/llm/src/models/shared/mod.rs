//! What the architectures have in common: most of their settings, and their layers.

mod config;
mod cost;
mod inputs;
mod mixture;
mod net;
mod rope;
pub(super) mod views;

pub(super) use self::config::{Config, Layers};
pub(crate) use self::cost::{Cost, Kept, Stage};
pub(crate) use self::inputs::{Inputs, Recent, Sizes};
pub(super) use self::mixture::{ExpertWeights, Mixture};
pub(crate) use self::net::{Find, Net};
pub(super) use self::rope::{Rope, RopeScaling};
