//! What a batch gives the graph.

use graph::{Graph, Paging, States, Tensor};

/// The room for layers that do not keep all of a sequence. A model has one kind of them at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recent {
    /// Pages of their own, of which a sequence holds up to `ring`.
    Window {
        len: usize,
        ring: usize,
        pages: usize,
    },
    States {
        cells: usize,
    },
}

/// The most that a graph must take.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub rows: usize,
    pub sequences: usize,
    pub context: usize,
    /// Of the KV cache.
    pub pages: usize,
    /// Without it, sliding windows use the KV cache's pages.
    pub recent: Option<Recent>,
}

#[derive(Clone, Copy)]
pub(crate) struct Inputs {
    pub tokens: Tensor<u32>,
    pub paging: Paging,
    /// The rows whose logits are wanted.
    pub output_rows: Tensor<u32>,
    pub window_paging: Option<Paging>,
    pub states: Option<States>,
    pub context: usize,
}

impl Inputs {
    pub fn new(
        graph: &mut Graph,
        Sizes { rows, sequences, context, pages, recent }: Sizes,
    ) -> Self {
        let [batch, outputs, sequences] = [rows, rows, sequences].map(|most| graph.rows(most));
        let (tokens, paging) =
            (graph.input(batch, 1), graph.paging(batch, sequences, context, pages));
        let (output_rows, mut window_paging, mut states) = (graph.input(outputs, 1), None, None);
        match recent {
            Some(Recent::Window { pages, .. }) => {
                window_paging = Some(graph.paging(batch, sequences, context, pages));
            }
            Some(Recent::States { cells }) => states = Some(graph.states(batch, cells)),
            None => {}
        }
        Self { tokens, paging, output_rows, window_paging, states, context }
    }
}
