//! Classifies images, on any [`conv::Backend`] and any number of ranks.
//!
//! A [`Model`] is a ResNet, a ViT or a DINOv2 in safetensors, or any classifier in ONNX. A [`Network`]
//! runs its graph on one device. [`Images`] lists the files under some paths, and a [`Listing`] does so
//! while the job runs. A [`Classifier`] hands them out in chunks, and passes on each one's [`Outcome`] in
//! the order of the list.
//!
//! ```no_run
//! use convoy_vision::{Model, Network, conv, hub, sched};
//!
//! let model = Model::open(&hub::Hub::from_env(), "microsoft/resnet-50")?;
//! let cpu = conv::Cpu::new(sched::Pool::new(2.try_into()?)?, conv::cpu_kernels::Isa::from_env()?);
//! let mut network = Network::new(&model, cpu, 1)?;
//!
//! let mut pixels = vec![0.0; model.input().values()];
//! model.load_image("cat.jpg".as_ref(), &mut pixels)?;
//! let best = model.scoring().top_classes(&network.run(&pixels)?.logits, 1)[0];
//! println!("{}: {}", model.label(best.index), best.probability);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod footprint;
mod images;
mod job;
mod model;
mod network;
mod prediction;

pub use error::{Error, ImageError};
pub use footprint::Footprint;
pub use images::{Images, Listing, MOST_PIXELS, PathList, Preparation, Skipped};
pub use job::{Classifier, Options, Outcome};
pub use model::Model;
pub use network::{Network, Outputs};
pub use prediction::{Class, Prediction, Scoring, top_classes};

// Their types are part of this crate's interface.
pub use {comm, conv, graph, hub, journal, pretrained, sched};
