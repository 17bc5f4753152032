//! Prints the simulator's path, for `WAVELITH_CUDA_DRIVER=$(cargo run -q -p cuda-sim)`.

fn main() {
    println!("{}", cuda_sim::library_path().display());
}
