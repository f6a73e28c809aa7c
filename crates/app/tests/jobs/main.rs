//! What holds for every job under a real `mpirun`: how it ends after a fault, and its timeline.

#[path = "../common/mod.rs"]
#[expect(dead_code)]
mod common;
mod faults;
mod job;
mod running;
mod starting;
mod timeline;

macro_rules! for_each_job {
    ($($job:ident),*) => {$(
        mod $job {
            use crate::job::Job;

            #[test]
            fn ends_when_a_rank_or_the_user_stops() {
                crate::faults::stopping(&Job::$job());
            }

            #[test]
            fn ends_when_its_output_fails() {
                crate::faults::writing(&Job::$job());
            }

            #[test]
            fn has_a_timeline() {
                crate::timeline::check(&Job::$job());
            }
        }
    )*};
}

for_each_job!(generate, w2v, conv, classify);
