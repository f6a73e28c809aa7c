//! Placements of made-up sizes.

use super::{Demand, GpuOffer, Offer, Role, Share, by_shares};

const DEMAND: Demand = Demand {
    layers: 32,
    weights: 6,
    cache: 4,
    embedding: 50,
    output: 50,
    is_tied: true,
    activations: [0; 2],
    gpu_activations: [5, 0],
    keys: 1,
    output_cost: 4.8,
};

fn offer(host: usize, memory: u64, speed: f64) -> Offer {
    Offer { host, memory, threads: 1, speed, gpus: Vec::new(), gpu_layers: None }
}

/// With the whole output layer on rank 0.
fn pipeline(offers: &[Offer]) -> Option<Vec<Share>> {
    let role = |group| Role { group, output: f64::from(group == 0), ..Role::ALONE };
    DEMAND.place(offers, &Vec::from_iter((0..offers.len()).map(role)), None)
}

/// Each rank's host, memory and speed.
fn place(offers: &[(usize, u64, f64)]) -> Option<Vec<usize>> {
    let offers = offers.iter().map(|&(host, memory, speed)| offer(host, memory, speed));
    Some(pipeline(&Vec::from_iter(offers))?.iter().map(Share::layers).collect())
}

/// Each GPU's pool and memory. They are ten times as fast as the CPU.
fn with_gpus(host: usize, gpus: &[(usize, u64)]) -> Offer {
    let gpu = |&(pool, memory)| GpuOffer {
        pool,
        memory,
        speed: 10.0,
        is_hosts: false,
        largest_tensor: 1,
    };
    Offer { gpus: gpus.iter().map(gpu).collect(), ..offer(host, 999, 1.0) }
}

/// For each rank, the layers on its CPU and then on each GPU. And where the ends are.
fn shares(offers: &[Offer]) -> Option<(Vec<Vec<usize>>, Option<usize>)> {
    let shares = pipeline(offers)?;
    Some((
        shares.iter().map(|it| [&[it.on_cpu], &it.on_gpus[..]].concat()).collect(),
        shares[0].ends,
    ))
}

#[test]
fn gpus_are_filled_by_their_memory_and_the_cpu_takes_the_rest() {
    let alone = |gpus| shares(&[with_gpus(0, gpus)]).unwrap();
    assert_eq!(alone(&[(9, 375)]), (vec![vec![0, 32]], Some(0)));
    assert_eq!(alone(&[(9, 374)]), (vec![vec![0, 32]], None));
    assert_eq!(alone(&[(9, 105)]), (vec![vec![22, 10]], None));
    assert_eq!(alone(&[(8, 105), (9, 275)]), (vec![vec![0, 10, 22]], Some(1)));
    assert_eq!(alone(&[(9, 0)]), (vec![vec![32, 0]], None));
}

#[test]
fn a_given_number_of_layers_goes_on_the_gpus_or_nothing_does() {
    let given = |layers, memory| {
        shares(&[Offer { gpu_layers: Some(layers), ..with_gpus(0, &[(9, memory)]) }])
    };
    assert_eq!(given(7, 999), Some((vec![vec![25, 7]], None)));
    assert_eq!(given(0, 999), Some((vec![vec![32, 0]], None)));
    assert_eq!(given(99, 999), Some((vec![vec![0, 32]], Some(0))));
    assert_eq!(given(7, 74), None);
}

#[test]
fn ranks_are_weighed_by_the_devices_that_their_layers_would_be_on() {
    let beside_a_cpu =
        |memory| shares(&[with_gpus(0, &[(9, memory)]), offer(1, 999, 1.0)]).unwrap().0;
    assert_eq!(beside_a_cpu(999), [vec![0, 29], vec![3]]);
    assert_eq!(beside_a_cpu(105), [vec![8, 10], vec![14]]);
}

#[test]
fn shared_memory_is_counted_once() {
    let (one_gpu, _) = shares(&[with_gpus(0, &[(9, 110)]), with_gpus(0, &[(9, 110)])]).unwrap();
    assert_eq!(one_gpu[0][1] + one_gpu[1][1], 10);
    let mut integrated = with_gpus(0, &[(9, 999)]);
    (integrated.memory, integrated.gpus[0].is_hosts) = (369, true);
    assert_eq!(shares(&[integrated]), None);
}

#[test]
fn the_output_layer_and_the_speeds_are_counted() {
    assert_eq!(place(&[(0, 999, 1.0)]).unwrap(), [32]);
    assert_eq!(place(&[(0, 999, 1.0); 2]).unwrap(), [14, 18]);
    assert_eq!(place(&[(0, 999, 1.0); 9]).unwrap(), [1, 3, 4, 4, 4, 4, 4, 4, 4]);
    assert_eq!(place(&[(0, 999, 3.0), (1, 999, 1.0)]).unwrap(), [23, 9]);
}

#[test]
fn a_group_has_the_same_layers_on_each_rank_and_room_for_as_many_as_its_fullest() {
    let half = |group| Role { group, weights: 0.5, cache: 0.5, output: 0.0 };
    let roles =
        [Role { output: 1.0, ..half(0) }, half(0), Role { group: 1, output: 0.0, ..Role::ALONE }];
    let layers = |memory| {
        let offers = [offer(0, 999, 1.0), offer(1, memory, 1.0), offer(2, 999, 1.0)];
        Vec::from_iter(DEMAND.place(&offers, &roles, None).unwrap().iter().map(Share::layers))
    };
    assert_eq!(layers(999), [18, 18, 14]);
    assert_eq!(layers(54), [10, 10, 22]);
}

#[test]
fn memory_goes_before_speed() {
    assert_eq!(place(&[(0, 999, 1.0), (1, 59, 9.0)]).unwrap(), [27, 5]);
    assert_eq!(place(&[(0, 370, 1.0); 2]).unwrap(), [14, 18]);
    assert_eq!(place(&[(0, 369, 1.0); 2]), None);
    assert_eq!(place(&[(0, 59, 1.0), (1, 999, 1.0)]), None);
}

#[test]
fn the_ranks_that_are_asked_for_suffice_and_no_fewer() {
    for memory in 60..400 {
        let offers = |ranks| Vec::from_iter((0..ranks).map(|host| (host, memory, 1.0)));
        let needed = DEMAND.ranks_needed(memory).unwrap();
        assert!(place(&offers(needed)).is_some());
        assert!(needed == 1 || place(&offers(needed - 1)).is_none());
    }
    assert_eq!(DEMAND.ranks_needed(59), None);
}

#[test]
fn shares_are_proportions() {
    assert_eq!(by_shares(32, [3, 1], &[2.0, 1.0, 1.0]).unwrap(), [16, 8, 8]);
    assert_eq!(by_shares(30, [3, 1], &[2.0, 1.0, 1.0]).unwrap(), [15, 7, 8]);
    assert_eq!(by_shares(32, [3, 2], &[2.0, 1.0, 1.0]).unwrap(), [24, 8]);
    for first in 1..49 {
        let shares = [first as f64, (49 - first) as f64];
        assert_eq!(by_shares(49, [2, 1], &shares).unwrap(), [first, 49 - first]);
    }
}

#[test]
fn shares_that_do_not_fit_are_refused() {
    let unfit: [&[f64]; 5] =
        [&[1.0], &[1.0, 0.0], &[1.0, f64::NAN], &[1.0, f64::INFINITY], &[100.0, 1.0]];
    assert!(unfit.iter().all(|shares| by_shares(4, [2, 1], shares).is_err()));
}
