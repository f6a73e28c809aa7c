//! Jobs on the thread transport, and under a real `mpirun`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use comm::{Comm, Launch, Rank, threads};
use conv::conformance::{TOLERANCE, arbitrary_shape, random_values};
use conv::reference::{convolve, relative_error};
use conv::{Activation, Cpu, Geometry, Layer, Shape};
use convoy_conv_dist::{BoxedError, Device, FileJob, Follower, Leader, Padding, share_of_devices};
use proptest::prelude::*;
use test_support::mpirun;

fn devices(count: usize) -> Vec<Device> {
    let pool = || sched::Pool::new(1.try_into().unwrap()).unwrap();
    (0..count)
        .map(|_| Device::new(Cpu::new(pool(), cpu_kernels::Isa::from_env().unwrap())))
        .collect()
}

/// Sends wait for their receivers, as long ones do under MPI.
fn job(ranks: usize) -> threads::Job {
    threads::Job::new(ranks.try_into().unwrap()).unbuffered()
}

/// Its chunks are too long for MPI to buffer.
fn shape(batch: usize) -> Shape {
    Shape::new([batch, 2, 100, 100], [3, 2, 2, 2], Geometry::default()).unwrap()
}

/// Runs twice on the same set-up, and checks both results. Returns rank 0's last report.
fn run_twice(comm: &Comm, shape: Shape, device_count: usize) -> Result<Vec<usize>, BoxedError> {
    if comm.rank() != Rank::ROOT {
        let mut follower = Follower::new(comm, devices(device_count))?;
        return Ok(follower.run().and(follower.run()).map(|()| Vec::new())?);
    }
    let filters = random_values(shape.filter().iter().product(), 1);
    let bias = Vec::from_iter((0..shape.output().channels).map(|filter| 1.0 + filter as f32 / 8.0));
    let layer = Layer::new(shape, &filters)?.with_bias(&bias)?.with_activation(Activation::Relu);
    let (mut leader, mut images) = (Leader::new(comm, &layer, devices(device_count))?, Vec::new());
    for seed in [2, 3] {
        let input = random_values(shape.input().values(), seed);
        let mut output = vec![f32::NAN; shape.output().values()];
        images = leader.run_in_memory(&input, &mut output)?.images;
        assert!(relative_error(&output, &convolve(&layer, &input, None)) <= TOLERANCE);
        assert_eq!(images.iter().sum::<usize>(), shape.input().batch);
    }
    Ok(images)
}

proptest! {
    #![proptest_config(test_support::seeded(60))]

    #[test]
    fn any_ranks_and_devices_give_the_reference(
        shape in arbitrary_shape(),
        batch in 0..12_usize,
        ranks in 1..6_usize,
        device_count in 1..6_usize,
    ) {
        let shape = shape.with_batch(batch).unwrap();
        job(ranks).run(|comm| run_twice(comm, shape, device_count)).unwrap();
    }
}

/// With `same`'s zeros around each plane, by TensorFlow's rule.
fn padded_as_same(
    input: &[f32],
    shape: [usize; 4],
    taps: [usize; 2],
    geometry: Geometry,
) -> (Vec<f32>, [usize; 4]) {
    let [batch, channels, height, width] = shape;
    let [down, across] = [0, 1].map(|axis| {
        let (side, stride) = (shape[2 + axis], geometry.stride[axis]);
        ((side.div_ceil(stride) - 1) * stride + (taps[axis] - 1) * geometry.dilation[axis] + 1)
            .saturating_sub(side)
    });
    let mut padded = vec![0.0; batch * channels * (height + down) * (width + across)];
    for (line, row) in input.chunks(width).enumerate() {
        let line = line / height * (height + down) + line % height + down / 2;
        padded[line * (width + across) + across / 2..][..width].copy_from_slice(row);
    }
    (padded, [batch, channels, height + down, width + across])
}

proptest! {
    #![proptest_config(test_support::seeded(24))]

    /// The images are large enough to be divided.
    #[test]
    fn files_give_the_reference_in_bands_and_with_any_padding(
        (batch, height, ranks) in (1..4_usize, 150..300_usize, 1..5_usize),
        [taps, stride, dilation] in [[1..5_usize, 1..5], [1..4_usize, 1..3], [1..3_usize, 1..3]],
        zeros in prop::option::of([prop_oneof![0..4_usize, Just(120)], prop_oneof![0..2_usize, Just(5)]]),
        is_shared in any::<bool>(),
    ) {
        let (folder, sides, filter) = (tempfile::tempdir()?, [batch, 2, height, 300], [2, 2, taps[0], taps[1]]);
        let save = |name, shape: [usize; 4]| {
            let (path, values) = (folder.path().join(name), random_values(shape.iter().product(), 1));
            npy::Writer::new(File::create(&path).unwrap(), &shape).unwrap().write_at(0, &values).unwrap();
            (path, values)
        };
        let [(x, input), (w, filters)] = [save("x", sides), save("w", filter)];
        let (geometry, y) = (Geometry::default().with_stride(stride).with_dilation(dilation), folder.path().join("y"));
        job(ranks).run(|comm| -> Result<(), BoxedError> {
            if comm.rank() != Rank::ROOT {
                return Ok(Follower::new(comm, devices(1))?.run()?);
            }
            let padding = zeros.map_or(Padding::Same, Padding::Each);
            let job = FileJob::open([&x, &w], None, (geometry, padding), |_, _| ())?;
            let rows = batch * job.shape().output().height;
            let report = job.run(comm, devices(1), (&File::create(&y)?, is_shared.then_some(&y)), |_| ())?;
            assert_eq!([report.images, report.rows].map(|it| it.iter().sum::<usize>()), [batch, rows]);
            Ok(())
        })?;

        let (input, sides) = if zeros.is_some() { (input, sides) } else { padded_as_same(&input, sides, taps, geometry) };
        let shape = Shape::new(sides, filter, geometry.with_padding(zeros.unwrap_or_default()))?;
        let output = npy::Reader::open(y)?;
        prop_assert_eq!(output.shape(), <[usize; 4]>::from(shape.output()));
        let expected = convolve(&Layer::new(shape, &filters)?, &input, None);
        prop_assert!(relative_error(&output.read_all()?, &expected) <= TOLERANCE);
    }
}

#[test]
fn no_rank_gets_a_second_image_before_each_has_one() {
    for (batch, expected) in [(2, [1, 1, 0, 0, 0]), (5, [1; 5])] {
        let images = job(5).run(|comm| run_twice(comm, shape(batch), 5)).unwrap();
        assert_eq!(images[0], expected);
    }
}

/// Rank 1 does not start until the others have done all that it does not hold.
fn with_a_delayed_rank(comm: &Comm) -> Result<(), BoxedError> {
    let (shape, folder) = (shape(4 * comm.size()), tempfile::TempDir::new()?);
    let mut signal = folder.path().join("go").as_os_str().as_bytes().to_vec();
    comm.broadcast(Rank::ROOT, &mut signal)?;
    let signal = Path::new(OsStr::from_bytes(&signal));
    if comm.rank() != Rank::ROOT {
        let mut follower = Follower::new(comm, devices(1))?;
        while comm.rank() == Rank(1) && !signal.exists() {
            std::thread::sleep(Duration::from_millis(5));
        }
        return Ok(follower.run()?);
    }
    let (input, filters) = (random_values(shape.input().values(), 1), random_values(24, 2));
    let (layer, batch) = (Layer::new(shape, &filters)?, shape.input().batch);
    let mut results = Vec::new();
    let report = Leader::new(comm, &layer, devices(1))?.run(
        |images, values| {
            values.copy_from_slice(
                &input[images.start * shape.input().image_values()..][..values.len()],
            );
            Ok(())
        },
        |images, values| {
            results.push((images.start, values.to_vec()));
            if results.len() == batch - 2 {
                std::fs::write(signal, "")?;
            }
            Ok(())
        },
    )?;
    assert!((1..=2).contains(&report.images[1]), "{report:?}");
    assert!(!results.is_sorted_by_key(|result| result.0));
    results.sort_by_key(|result| result.0);
    let output = Vec::from_iter(results.into_iter().flat_map(|result| result.1));
    assert!(relative_error(&output, &convolve(&layer, &input, None)) <= TOLERANCE);
    Ok(())
}

#[test]
fn the_others_take_a_delayed_ranks_share_on_threads() {
    for ranks in [3, 5] {
        job(ranks).run(with_a_delayed_rank).unwrap();
    }
}

#[test]
fn the_others_take_a_delayed_ranks_share_under_mpirun() {
    if Launch::detect().is_none() {
        return [3, 5].into_iter().for_each(mpirun::assert_this_test_passes);
    }
    let body = |comm: &Comm| {
        with_a_delayed_rank(comm).and_then(|()| run_twice(comm, shape(7), 2).map(drop))
    };
    comm::mpi::run(body, |failure| panic!("{failure}")).unwrap();
}

#[test]
fn a_failure_in_any_stage_or_on_any_rank_ends_the_job() {
    for (fault, expected) in [
        ("read", "rank 0: read"),
        ("write", "rank 0: write"),
        ("panic", "rank 0: panicked: panic"),
        ("follower", "rank 2: follower"),
    ] {
        let fail =
            |at: &str, image: usize| if at == fault && image > 3 { Err(at.into()) } else { Ok(()) };
        let failure = job(3).run(|comm| -> Result<(), BoxedError> {
            if comm.rank() != Rank::ROOT {
                let mut follower = Follower::new(comm, devices(1))?;
                fail("follower", 2 * comm.rank().0)?;
                return Ok(follower.run()?);
            }
            Leader::new(comm, &Layer::new(shape(12), &[0.0; 24])?, devices(1))?.run(
                |images, _| fail("read", images.start),
                |images, _| {
                    if fault == "panic" { panic!("panic") } else { fail("write", images.start) }
                },
            )?;
            Ok(())
        });
        assert_eq!(failure.unwrap_err().to_string(), expected);
    }
}

#[test]
fn ranks_on_one_host_share_out_its_devices() {
    let shares = |ranks, count| {
        job(ranks).run(|comm| Ok::<_, BoxedError>(share_of_devices(comm, count))).unwrap()
    };
    assert_eq!(shares(3, 8), [0..3, 3..6, 6..8]);
    assert_eq!(shares(5, 2), [0..1, 1..2, 0..1, 1..2, 0..1]);
    assert_eq!(shares(2, 0), [0..0, 0..0]);
}
