//! Graphs on the thread transport, with unbuffered sends.

use std::sync::Arc;

use comm::{Comm, Rank, Tag, threads};
use convoy_graph::{Error, Executor, Graph, Operation, Rows};
use cpu_kernels::{Arena, Isa, WeightFormat, Weights};
use sched::Pool;

const FLOATS: Tag<f32> = Tag::new(0);

fn on_ranks<T: Send>(
    ranks: usize,
    body: impl Fn(&Comm, Graph, &mut Pool) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, comm::Failure> {
    threads::Job::new(ranks.try_into().unwrap()).unbuffered().run(|comm| {
        let mut pool = Pool::new(3.try_into().unwrap()).unwrap();
        body(comm, Graph::new(Isa::from_env().unwrap()), &mut pool)
    })
}

/// Small whole numbers, whose products are exact.
fn entry(row: usize, column: usize) -> f32 {
    ((row * 7 + column * 3) % 5) as f32 - 2.0
}

fn weights(rows: usize, columns: usize) -> Arc<Weights> {
    let mut weights = Weights::zeroed(&mut Arena::new(), WeightFormat::F32, rows, columns).unwrap();
    for mut panel in weights.panels_mut() {
        let values = panel.rows().flat_map(|row| (0..columns).map(move |at| entry(row, at)));
        panel.fill(Isa::from_env().unwrap(), &Vec::from_iter(values));
    }
    Arc::new(weights)
}

#[test]
fn layers_compute_their_formulas_for_any_number_of_rows() {
    let product =
        |id: usize, row: usize| (0..40).map(|at| entry(id, at) * entry(row, at)).sum::<f32>();
    on_ranks(1, |comm, mut graph, pool| {
        let (rows, last) = (graph.rows(400), graph.rows(2));
        let ids = graph.input(rows, 1);
        let x = graph.embed(ids, weights(9, 40))?;
        let linear = graph.linear(x, weights(70, 40))?;
        let added = graph.linear_add(x, weights(40, 40), x)?;
        let gated = graph.gated_linear(x, weights(64, 40), 20)?;
        let gated = graph.last_rows(gated, last);
        let [linear, added, gated] = [linear, added, gated].map(|tensor| graph.keep(tensor));
        let mut executor = Executor::new(graph, comm, pool)?;
        for count in [400, 2, 13] {
            executor.set_rows(rows, count)?;
            executor.values_mut(ids).iter_mut().zip(0..).for_each(|(id, row)| *id = row % 9);
            executor.run(pool)?;
            for (at, &value) in executor.values(linear).iter().enumerate() {
                assert_eq!(value, product(at / 70 % 9, at % 70));
            }
            assert_eq!(executor.values(added).len(), count * 40);
            for (at, &value) in executor.values(added).iter().enumerate() {
                assert_eq!(value, entry(at / 40 % 9, at % 40) + product(at / 40 % 9, at % 40));
            }
            for (at, &value) in executor.values(gated).iter().enumerate() {
                let (id, row) = ((count - 2 + at / 20) % 9, at % 20 / 16 * 32 + at % 20 % 16);
                let gate = product(id, row);
                let expected = gate / (1.0 + (-gate).exp()) * product(id, row + 16);
                assert!((value - expected).abs() <= 1e-5 * expected.abs() + 1e-20);
            }
        }
        executor.set_rows(rows, 1)?;
        assert_eq!(executor.run(pool).unwrap_err().to_string(), "last_rows: 2 rows are taken of 1");
        assert!(executor.set_rows(rows, 401).is_err());
        Ok(())
    })
    .unwrap();
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    let mut graph = Graph::new(Isa::from_env().unwrap());
    let (rows, other_rows) = (graph.rows(1), graph.rows(1));
    let (x, other) = (graph.input(rows, 4), graph.input(other_rows, 4));
    let error = graph.linear(x, weights(4, 5)).unwrap_err();
    assert_eq!(error.to_string(), "linear: 4 columns of input, where 5 are needed");
    assert!(graph.rms_norm(x, vec![1.0], 0.0).is_err());
    assert!(graph.linear_add(x, weights(3, 4), x).is_err());
    assert!(graph.linear_add(x, weights(4, 4), other).is_err());
    assert!(graph.gated_linear(x, weights(8, 4), 4).is_err());
}

#[test]
fn a_ring_passes_every_run_on_in_order() {
    for ranks in [1, 2, 3, 5] {
        on_ranks(ranks, |comm, mut graph, pool| {
            let rank = comm.rank().0;
            let rows = graph.rows(5);
            // Added before the send, yet it must not hold the send up.
            let received = graph.receive(Rank((rank + ranks - 1) % ranks), FLOATS, rows, 3);
            let (received, sent) = (graph.keep(received), graph.input(rows, 3));
            graph.send(sent, Rank((rank + 1) % ranks), FLOATS);
            let mut executor = Executor::new(graph, comm, pool)?;
            for run in 0..20 {
                executor.set_rows(rows, run % 6)?;
                executor.values_mut(sent).fill((run * 10 + rank) as f32);
                executor.run(pool)?;
                let expected = (run * 10 + (rank + ranks - 1) % ranks) as f32;
                assert_eq!(executor.values(received), vec![expected; run % 6 * 3]);
            }
            executor.flush()
        })
        .unwrap();
    }
}

#[test]
fn a_sender_goes_on_before_its_message_is_received() {
    on_ranks(2, |comm, mut graph, pool| {
        let rows = graph.rows(1);
        if comm.rank() == Rank::ROOT {
            let input = graph.input(rows, 1);
            graph.send(input, Rank(1), FLOATS);
        } else {
            graph.receive(Rank::ROOT, FLOATS, rows, 1);
        }
        let mut executor = Executor::new(graph, comm, pool)?;
        // Rank 1 runs only after rank 0's run has returned: a blocking send would be a deadlock.
        for rank in comm.ranks() {
            if rank == comm.rank() {
                executor.run(pool)?;
            }
            comm.barrier()?;
        }
        executor.flush()
    })
    .unwrap();
}

#[test]
fn links_that_cannot_work_are_refused_before_running() {
    fn problem(on_rank_one: fn(&mut Graph, Rows)) -> String {
        let outcome = on_ranks(2, |comm, mut graph, pool| {
            let rows = graph.rows(4);
            if comm.rank() == Rank::ROOT {
                let received = graph.receive(Rank(1), FLOATS, rows, 8);
                graph.send(received, Rank(1), FLOATS);
            } else {
                on_rank_one(&mut graph, rows);
            }
            Executor::new(graph, comm, pool).map(drop)
        });
        outcome.unwrap_err().cause
    }

    assert_eq!(problem(|_, _| ()), "tag 0 from rank 0 to rank 1: nothing receives it");
    let unsent = problem(|graph, rows| _ = graph.receive(Rank(0), FLOATS, rows, 8));
    assert_eq!(unsent, "tag 0 from rank 1 to rank 0: nothing sends it");
    let narrow = problem(|graph, rows| _ = graph.receive(Rank(0), FLOATS, rows, 7));
    assert!(narrow.ends_with("sent as f32[4, 8], received as f32[4, 7]"));
    let retyped = problem(|graph, rows| _ = graph.receive(Rank(0), Tag::<u32>::new(0), rows, 8));
    assert!(retyped.ends_with("received as u32[4, 8]"));
    let twice = problem(|graph, rows| _ = [0, 1].map(|_| graph.receive(Rank(0), FLOATS, rows, 8)));
    assert!(twice.ends_with("used twice"));
    let cycle = problem(|graph, rows| {
        let received = graph.receive(Rank(0), FLOATS, rows, 8);
        graph.send(received, Rank(0), FLOATS);
    });
    assert!(cycle.ends_with("wait for each other for ever"));
}

#[test]
fn a_kernel_cannot_read_what_it_did_not_declare() {
    let outcome = on_ranks(1, |comm, mut graph, pool| {
        let rows = graph.rows(1);
        let input = graph.input::<f32>(rows, 1);
        graph.compute::<f32>(Operation::new(rows, 1), move |inputs, _, _| _ = inputs.get(input));
        Executor::new(graph, comm, pool)?.run(pool)
    });
    assert!(outcome.unwrap_err().cause.contains("does not declare"));
}
