//! Divides a host's GPUs between its ranks.

use std::collections::BTreeMap;

use crate::{Comm, Error};

type Uuid = [u8; 16];

impl Comm {
    /// Which of the devices that this rank can see, given by their UUIDs, it should use. Collective.
    ///
    /// Ranks may see different devices, as under `srun --gpus-per-task`, or none. Each gets some of
    /// its own while there are enough, and otherwise one to share. A UUID that a rank lists twice
    /// stands for two devices, because some drivers give all of theirs the same.
    pub fn device_share(&self, visible: &[[u8; 16]]) -> Result<Vec<usize>, Error> {
        let visible = self.all_gather(visible)?;
        let on_host = Vec::from_iter(self.host_ranks.iter().map(|&rank| &visible[rank]));
        let place = self.host_ranks.partition_point(|&rank| rank < self.rank);
        Ok(deal(&on_host).swap_remove(place))
    }
}

/// For each rank, places in its own list.
fn deal(visible: &[&[Uuid]]) -> Vec<Vec<usize>> {
    let (lists, count) = numbered(visible);
    // A pool has the devices that the same ranks see.
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for device in 0..count {
        let viewers =
            Vec::from_iter((0..lists.len()).filter(|&rank| lists[rank].contains(&device)));
        pools.entry((viewers.len(), viewers)).or_default().push(device);
    }
    let mut shares = vec![Vec::new(); lists.len()];
    // Those that few ranks see go first, which leaves the others to whoever has no choice.
    for ((_, viewers), devices) in pools {
        let mut counts = Vec::from_iter(shares.iter().map(Vec::len));
        for _ in &devices {
            let poorest = viewers.iter().min_by_key(|&&rank| (counts[rank], lists[rank].len()));
            counts[*poorest.expect("a listed device has a viewer")] += 1;
        }
        // In runs, because neighbouring devices tend to hang on the same socket.
        let mut devices = devices.into_iter();
        for (share, count) in shares.iter_mut().zip(counts) {
            share.extend(devices.by_ref().take(count - share.len()));
        }
    }
    let mut users = vec![1; count];
    for (share, list) in shares.iter_mut().zip(&lists).filter(|(share, _)| share.is_empty()) {
        share.extend(list.iter().min_by_key(|&&device| users[device]));
        share.iter().for_each(|&device| users[device] += 1);
    }
    let places = |(list, share): (&Vec<_>, Vec<_>)| {
        Vec::from_iter((0..list.len()).filter(|&place| share.contains(&list[place])))
    };
    lists.iter().zip(shares).map(places).collect()
}

/// The lists with the host's devices numbered as they first appear, and how many there are.
fn numbered(visible: &[&[Uuid]]) -> (Vec<Vec<usize>>, usize) {
    let mut numbers = BTreeMap::new();
    let mut number = |list: &[Uuid], place: usize| {
        let repeats = list[..place].iter().filter(|&&earlier| earlier == list[place]).count();
        let next = numbers.len();
        *numbers.entry((list[place], repeats)).or_insert(next)
    };
    let lists =
        visible.iter().map(|list| (0..list.len()).map(|place| number(list, place)).collect());
    (lists.collect(), numbers.len())
}

#[cfg(test)]
mod tests {
    /// A letter is a device, and a comma parts the ranks.
    fn deal(visible: &str) -> String {
        let names = Vec::from_iter(visible.split(',').map(str::as_bytes));
        let uuids =
            |list: &&[u8]| Vec::from_iter(list.iter().map(|name| [name.to_ascii_lowercase(); 16]));
        let lists = Vec::from_iter(names.iter().map(uuids));
        let shares = super::deal(&Vec::from_iter(lists.iter().map(Vec::as_slice)));
        let spell = |(share, names): (Vec<usize>, &[u8])| {
            String::from_iter(share.into_iter().map(|place| char::from(names[place])))
        };
        Vec::from_iter(shares.into_iter().zip(names).map(spell)).join(",")
    }

    #[test]
    fn ranks_that_see_the_same_devices_get_runs_of_them_or_take_turns() {
        assert_eq!(deal("abcd,abcd"), "ab,cd");
        assert_eq!(deal("abcd,abcd,abcd"), "ab,c,d");
        assert_eq!(deal("ab,ab,ab,ab,ab"), "a,b,a,b,a");
        assert_eq!(deal("ab,ba"), "a,b");
    }

    #[test]
    fn what_a_launcher_has_shared_out_is_not_shared_out_again() {
        assert_eq!(deal("ab,cd"), "ab,cd");
        assert_eq!(deal("ab,ab,cd,cd"), "a,b,c,d");
        assert_eq!(deal(",ab,"), ",ab,");
    }

    #[test]
    fn a_rank_with_a_choice_leaves_others_theirs() {
        assert_eq!(deal("ab,a"), "b,a");
        assert_eq!(deal("abc,a,b"), "c,a,b");
        assert_eq!(deal("ab,bc,ca"), "b,c,a");
    }

    #[test]
    fn a_repeated_uuid_is_another_device() {
        assert_eq!(deal("aA,aA"), "a,A");
    }
}
