//! A rank that convolves whatever it is sent.

use comm::{Activity, Comm, Pending, Rank};
use sched::Stages;

use crate::chunks::Buffers;
use crate::polling::next_event;
use crate::protocol::{IN_HAND, INPUT, OUTPUT, plan_everywhere};
use crate::{Device, Devices, Error};

/// Any rank but 0.
#[derive(Debug)]
pub struct Follower<'c> {
    comm: &'c Comm,
    devices: Devices,
    image_len: usize,
    inputs: Buffers,
    outputs: Buffers,
}

impl<'c> Follower<'c> {
    /// Receives the layer, and plans it. Collective, with [`Leader::new`](crate::Leader::new).
    pub fn new(comm: &'c Comm, devices: Vec<Device>) -> Result<Self, Error> {
        let (shape, devices) = plan_everywhere(comm, None, devices)?;
        let (inputs, outputs) =
            (Buffers::new(IN_HAND, shape.input())?, Buffers::new(IN_HAND, shape.output())?);
        Ok(Self { comm, devices, image_len: shape.input().image_values(), inputs, outputs })
    }

    /// Serves one of the leader's runs.
    pub fn run(&mut self) -> Result<(), Error> {
        let Self { comm, devices, image_len, inputs, outputs } = self;
        let tracer = comm.tracer();
        std::thread::scope(|scope| {
            let stages = Stages::<_, Error>::new(scope);
            let computer = stages
                .start(|(input, mut output): (Vec<f32>, Vec<f32>)| {
                    let _span = tracer.span(Activity::Computing);
                    devices.run(&input, &mut output).map(|()| (input, output))
                })
                .map_err(Error::Thread)?;
            let (mut computing, mut sends) = (0, Pending::default());
            loop {
                sends.reap(|(), output| outputs.give_back(output))?;
                let waiting = match computing + sends.len() {
                    0 => Some(comm.probe(Rank::ROOT, INPUT)?),
                    IN_HAND => None,
                    _ => comm.try_probe(Rank::ROOT, INPUT)?,
                };
                if let Some(images) = waiting.map(|envelope| envelope.len / *image_len) {
                    let buffers = inputs.take(images).zip(outputs.take(images));
                    let (mut input, output) = buffers.expect("fewer are in use than there are");
                    comm.receive_into(Rank::ROOT, INPUT, &mut input)?;
                    if images == 0 {
                        inputs.give_back(input);
                        outputs.give_back(output);
                        break;
                    }
                    computer.give((input, output));
                    computing += 1;
                } else if let Some((input, output)) = next_event(comm, &stages, !sends.is_empty())?
                {
                    inputs.give_back(input);
                    sends.push((), comm.start_send(Rank::ROOT, OUTPUT, output)?);
                    computing -= 1;
                }
            }
            Ok(sends.finish(|(), output| outputs.give_back(output))?)
        })
    }
}
