//! Gets the newest page from rank 0 to the server, without ever waiting for it.

use std::time::{Duration, Instant};

use comm::{Comm, Rank, Request};

use super::{Page, Server};
use crate::Error;
use crate::protocol::PAGE;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least so many times as long as making the last page took.
const PAUSE_OVER_COST: u32 = 200;

pub(crate) struct Gallery<'c> {
    wall: Wall<'c>,
    due: Instant,
}

enum Wall<'c> {
    Here(Server),
    OnRank { comm: &'c Comm, rank: Rank, sending: Option<Request<'c, u8>> },
}

impl<'c> Gallery<'c> {
    pub fn here(server: Server) -> Self {
        Self { wall: Wall::Here(server), due: Instant::now() }
    }

    pub fn on_rank(comm: &'c Comm, rank: Rank) -> Self {
        Self { wall: Wall::OnRank { comm, rank, sending: None }, due: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    /// `page` was begun at `start`. It is dropped if the one before is still on its way.
    pub fn hang(&mut self, start: Instant, page: &Page) -> Result<(), Error> {
        match &mut self.wall {
            Wall::Here(server) => server.publish(page.state.clone().into()),
            Wall::OnRank { comm, rank, sending } => {
                if sending.as_mut().map_or(Ok(true), Request::test)? {
                    sending.take().map(Request::wait).transpose()?;
                    *sending = Some(comm.start_send(*rank, PAGE, page.state.clone().into())?);
                }
            }
        }
        self.due = Instant::now() + SHORTEST_PAUSE.max(start.elapsed() * PAUSE_OVER_COST);
        Ok(())
    }

    pub fn close(self) -> Result<(), Error> {
        if let Wall::OnRank { comm, rank, sending } = self.wall {
            sending.map(Request::wait).transpose()?;
            comm.send(rank, PAGE, &[])?;
        }
        Ok(())
    }
}

/// The visualizer's rank.
pub(crate) fn serve_for_rank_0(comm: &Comm, server: &Server) -> Result<(), Error> {
    loop {
        match comm.receive(Rank::ROOT, PAGE)?.1 {
            state if state.is_empty() => return Ok(()),
            state => server.publish(state),
        }
    }
}
