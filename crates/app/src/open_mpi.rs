//! Spares a job on one host the 0.2 s in which Open MPI looks for network cards.
#![expect(unsafe_code)]

use std::env;

/// Does nothing if the user has chosen how messages travel.
///
/// # Safety
///
/// No other thread is running.
pub unsafe fn use_shared_memory_on_one_host() {
    let [here, all] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"].map(env::var_os);
    let chosen = ["OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"].map(env::var_os);
    if all.is_some() && here == all && chosen.iter().all(Option::is_none) {
        // SAFETY: no other thread can be reading the environment.
        unsafe {
            env::set_var("OMPI_MCA_pml", "ob1");
            // A site's own settings may count on another layer, and have shared memory off.
            env::set_var("OMPI_MCA_btl", "self,vader");
        }
    }
}
