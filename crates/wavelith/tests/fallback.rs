//! `Auto` after a GPU failure. It ruins the primary context, so it has a process of its own.

use cuda_sim::{ILLEGAL_ADDRESS, UNKNOWN};
use wavelith::{Backend, DecodeOptions, Decoder, Device, Item};

#[test]
fn auto_finishes_on_the_cpu_what_the_gpu_fails() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let slide =
        wavelith::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/containers/slide.svs")).unwrap();
    // Enough to be worth a GPU, with tiles, gaps and a frame of its own.
    let mut items: Vec<Item> = slide.item().patches(&[(-3, 2); 2], (200, 150));
    items.push(slide.item().with_frame(0));
    let options = DecodeOptions::new();
    let expected = Decoder::new(Device::Cpu).unwrap().decode_batch(&items, &options);
    let expected: Vec<_> = expected.iter().map(|image| image.as_ref().unwrap().as_bytes()).collect();

    // The simulator's controls act on one thread, and this is the decoder's only one.
    let auto = Decoder::new(Device::Auto).unwrap().with_threads(1);
    auto.session().unwrap();
    let on_its_thread = |decoder: &Decoder| {
        let each = || {
            let images: Vec<_> =
                decoder.decode_batch(&items, &options).into_iter().map(Result::unwrap).collect();
            assert!(images.iter().map(|image| image.as_bytes()).eq(expected.iter().copied()));
            images[0].backend()
        };
        let dense = || {
            let batch = decoder.decode_dense(&items[..2], &options).unwrap().check().unwrap();
            assert_eq!(batch.as_bytes(), expected[..2].concat());
            batch.backend()
        };
        for call in [&each as &dyn Fn() -> Backend, &dense] {
            assert_eq!(call(), Backend::Cuda(0));
            let calls = simulator.calls(|| _ = call());
            let needed = (1..).zip(&calls).filter(|(_, name)| !name.starts_with("cuThread"));
            let failing = needed.clone().step_by(needed.count() / 12).map(|(number, _)| {
                simulator.fail_call(number, UNKNOWN);
                call()
            });
            assert!(failing.filter(|&backend| backend == Backend::Cpu).count() >= 4);
            simulator.fail_call(0, 0);
            let context = decoder.session().unwrap().context().as_raw().addr();
            decoder.trim();
            simulator.leave_free(context, 0);
            assert_eq!(call(), Backend::Cpu);
            simulator.leave_free(context, usize::MAX);
            assert_eq!(call(), Backend::Cuda(0), "a passing failure does not end the use of the GPU");
        }
        simulator.fail_call(5, ILLEGAL_ADDRESS);
        assert_eq!([each(), dense(), each()], [Backend::Cpu; 3]);
        assert!(!decoder.session().unwrap().is_usable());
        Ok(())
    };
    auto.interruptibly(on_its_thread, || false).unwrap();
}
