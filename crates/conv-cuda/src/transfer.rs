//! Moves images between the host and the GPU, on streams of their own.
//!
//! Each direction has two slots, so while one chunk is convolved, the next is uploaded and the last
//! downloaded, and the host copies others to and from the pinned memory. The GPU itself turns NCHW
//! into quads and back.
#![expect(unsafe_code)]

use std::sync::Arc;

use conv::TensorShape;

use crate::Error;
use crate::kernels::{Kernel, Launcher, Problem};
use cuda::{Buffer, Context, Event, Pinned, Stream};

/// NCHW floats on both sides.
#[derive(Debug)]
struct Slot {
    pinned: Pinned,
    buffer: Buffer,
    /// Reached when the first of the two steps, copying and converting, is done.
    halfway: Event,
    /// Reached when both are, and the slot is the host's again.
    done: Event,
}

#[derive(Debug)]
pub(crate) struct Direction {
    stream: Stream,
    slots: [Option<Slot>; 2],
    turn: usize,
}

/// Names a download that has begun. It must end before the next but one begins.
pub(crate) struct Ticket(usize);

impl Direction {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        Ok(Self { stream: Stream::new(context)?, slots: [None, None], turn: 0 })
    }

    /// The next slot, once it is idle and has room for `len` floats.
    fn next(&mut self, context: &Arc<Context>, len: usize) -> Result<(&Stream, &mut Slot), Error> {
        self.turn ^= 1;
        let slot = &mut self.slots[self.turn];
        slot.take_if(|slot| slot.buffer.capacity() < len);
        let slot = match slot {
            Some(slot) => slot,
            none => none.insert(Slot {
                pinned: Pinned::new(context, len)?,
                buffer: Buffer::new(context, len)?,
                halfway: Event::new(context)?,
                done: Event::new(context)?,
            }),
        };
        slot.done.wait().map(|()| (&self.stream, slot))
    }

    /// Later kernels find the images of `values` in `quads`.
    ///
    /// # Safety
    ///
    /// `values` fills a tensor of `shape`, which is not empty, and `quads` has room for one.
    pub unsafe fn upload(
        &mut self,
        launcher: &mut Launcher,
        values: &[f32],
        shape: TensorShape,
        quads: &Buffer,
    ) -> Result<(), Error> {
        let mut problem = Problem::new(shape, shape)?;
        let (stream, slot) = self.next(&launcher.context, values.len())?;
        (problem.input, problem.output) =
            (slot.buffer.address(&launcher.context)?, quads.address(&launcher.context)?);
        // SAFETY: the slot is idle.
        unsafe { slot.pinned.values()[..values.len()].copy_from_slice(values) };
        stream.copy_to_gpu((&slot.pinned, 0..values.len()), (&slot.buffer, 0))?;
        stream.mark(&slot.halfway)?;
        launcher.stream.wait_for(&slot.halfway)?;
        // SAFETY: the caller's duty.
        unsafe { launcher.launch(Kernel::ToQuads, problem)? };
        launcher.stream.mark(&slot.done)
    }

    /// Starts to fetch what earlier kernels leave in `quads`.
    ///
    /// # Safety
    ///
    /// `quads` holds a tensor of `shape`, which is not empty.
    pub unsafe fn start_download(
        &mut self,
        launcher: &mut Launcher,
        quads: &Buffer,
        shape: TensorShape,
    ) -> Result<Ticket, Error> {
        let mut problem = Problem::new(shape, shape)?;
        let (stream, slot) = self.next(&launcher.context, shape.values())?;
        (problem.input, problem.output) =
            (quads.address(&launcher.context)?, slot.buffer.address(&launcher.context)?);
        // SAFETY: the caller's duty.
        unsafe { launcher.launch(Kernel::FromQuads, problem)? };
        launcher.stream.mark(&slot.halfway)?;
        stream.wait_for(&slot.halfway)?;
        stream.copy_to_host((&slot.buffer, 0), (&slot.pinned, 0..shape.values()))?;
        stream.mark(&slot.done)?;
        Ok(Ticket(self.turn))
    }

    pub fn end_download(&mut self, Ticket(turn): Ticket, values: &mut [f32]) -> Result<(), Error> {
        let slot = self.slots[turn].as_mut().expect("a ticket has its slot");
        slot.done.wait()?;
        // SAFETY: the slot is idle.
        values.copy_from_slice(unsafe { &slot.pinned.values()[..values.len()] });
        Ok(())
    }
}

/// A buffer with `values` as they are. This waits for the GPU.
pub(crate) fn constant(launcher: &Launcher, values: &[f32]) -> Result<Buffer, Error> {
    let mut pinned = Pinned::new(&launcher.context, values.len())?;
    let buffer = Buffer::new(&launcher.context, values.len())?;
    // SAFETY: it is new.
    unsafe { pinned.values().copy_from_slice(values) };
    launcher.stream.copy_to_gpu((&pinned, 0..values.len()), (&buffer, 0))?;
    launcher.context.synchronize().map(|()| buffer)
}
