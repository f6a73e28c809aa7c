//! The leader's loop, which passes buffers from stage to stage and from rank to rank.
//!
//! It never waits for one rank, and cannot deadlock. An output buffer is only taken for a result
//! that needs nothing more from the leader, so it always comes back. Then every result can be
//! taken, so every follower takes its next input, and the input buffers come back too.

use std::collections::VecDeque;
use std::ops::Range;

use comm::{Comm, Dispatcher, Rank};
use sched::{Stage, Stages};

use crate::Error;
use crate::chunks::{Buffers, Chunks};
use crate::polling::next_event;
use crate::protocol::{IN_HAND, INPUT, OUTPUT};

pub(crate) enum Event {
    Read { chunk: usize, input: Vec<f32> },
    Computed { input: Vec<f32>, output: Vec<f32> },
    Written { output: Vec<f32> },
}

pub(crate) struct Workers<'scope, 'env> {
    pub stages: Stages<'scope, 'env, Event, Error>,
    pub reader: Stage<(usize, Vec<f32>)>,
    pub computer: Stage<(Vec<f32>, Vec<f32>)>,
    pub writer: Stage<(Range<usize>, Vec<f32>)>,
}

/// Returns how many images each rank convolved.
pub(crate) fn route(
    comm: &Comm,
    chunks: Chunks,
    Workers { stages, reader, computer, writer }: Workers,
    [inputs, outputs]: [&mut Buffers; 2],
) -> Result<Vec<usize>, Error> {
    let mut dispatcher = Dispatcher::new(comm, [INPUT, OUTPUT], |_| IN_HAND);
    let (mut unread, mut unwritten) = (0..chunks.count, chunks.count);
    let mut ready = VecDeque::<(usize, Vec<f32>)>::new();
    let output_len = chunks.shape.output().image_values();
    while unwritten > 0 {
        dispatcher.reap_sends(|input| inputs.give_back(input))?;
        while inputs.has_free()
            && let Some(chunk) = unread.next()
        {
            reader.give((chunk, inputs.take(chunks.images(chunk).len()).expect("one is free")));
        }

        while let Some(&(chunk, _)) = ready.front() {
            // The last chunks wait for ranks that are idle, so as not to queue behind a slow one.
            let may_queue = chunks.count - chunk >= comm.size();
            let may_take =
                |rank, held| (may_queue || held == 0) && (rank != Rank::ROOT || outputs.has_free());
            let Some(rank) = dispatcher.taker(may_take) else { break };
            let (images, (_, input)) =
                (chunks.images(chunk), ready.pop_front().expect("it is there"));
            if rank == Rank::ROOT {
                computer.give((input, outputs.take(images.len()).expect("one is free")));
                dispatcher.keep(images);
            } else {
                dispatcher.send(rank, images, input)?;
            }
        }

        dispatcher.start_receives(|len| outputs.take(len / output_len))?;
        dispatcher.reap_results(|images, output| writer.give((images, output)))?;
        match next_event(comm, &stages, dispatcher.is_moving())? {
            Some(Event::Read { chunk, input }) => ready.push_back((chunk, input)),
            Some(Event::Computed { input, output }) => {
                inputs.give_back(input);
                writer.give((dispatcher.finish_own(), output));
            }
            Some(Event::Written { output }) => {
                outputs.give_back(output);
                unwritten -= 1;
            }
            None => {}
        }
    }
    Ok(dispatcher.finish(|input| inputs.give_back(input))?)
}
