//! Kinds of items, and the calls that take many.

use wavelith::{Backend, DenseCudaBatchLayout, ErrorKind, Item, Region};

use super::*;

#[test]
fn every_kind_of_item_gives_the_same_image() {
    for name in ["j2k/rgb.jp2", "slide.svs", "ct.dcm"] {
        let (file, bytes) = (path(name), read(name));
        let archive = Scratch::with("archive", &[&[7; 100], &bytes[..], &[7; 50]].concat());
        let in_memory = ImageFile::from_bytes(bytes.clone()).unwrap();
        let in_archive = ImageFile::from_range(&archive.0, 100, bytes.len() as u64).unwrap();
        let range = Item::range(&archive.0, 100, bytes.len() as u64);
        let items = [(&file).into(), (&bytes).into(), range, in_memory.item(), in_archive.item()];
        let expected = CPU.decode(&file, &PLAIN).unwrap();
        for decoder in both() {
            let batch = decoder.decode_dense(&items, &PLAIN).unwrap().check().unwrap();
            assert_eq!(batch.as_bytes(), expected.as_bytes().repeat(items.len()), "{name}");
        }
        for image in GPU.submit_batch(&items, &PLAIN).unwrap().wait().unwrap() {
            assert_eq!(image.unwrap().buffer().to_vec().unwrap(), expected.as_bytes());
        }
        assert_eq!(
            CPU.decode(Item::range(&archive.0, 100, 1 << 20), &PLAIN).unwrap_err().kind(),
            ErrorKind::Truncated
        );
    }
}

#[test]
fn a_bad_item_costs_only_itself() {
    let (good, slide, other) = (read("jp2_no_preamble.dcm"), open("slide.svs"), read("j2k/mq-gray.j2k"));
    for last in [Item::from(&good), slide.item()] {
        let items = [
            b"text".into(),
            Item::from(&good),
            (&good[..900]).into(),
            (&other).into(),
            "missing".into(),
            last,
        ];
        let image = CPU.decode(&good, &PLAIN).unwrap();
        let (len, stride) = (image.as_bytes().len(), image.as_bytes().len() + 5);
        let layout = DenseCudaBatchLayout::with_stride(image.layout().clone(), items.len(), stride).unwrap();
        for decoder in both() {
            let mut out = vec![0xEE; stride * items.len()];
            let (_, results) = decoder.decode_dense_into(&items, &PLAIN, &layout, &mut out).unwrap();
            let kinds: Vec<_> =
                results.iter().map(|result| result.as_ref().err().map(wavelith::Error::kind)).collect();
            use ErrorKind::{InvalidArgument, Io, Truncated, UnknownFormat};
            assert_eq!(
                kinds,
                [Some(UnknownFormat), None, Some(Truncated), Some(InvalidArgument), Some(Io), None]
            );
            for (slot, &item) in out.chunks(stride).zip(&items) {
                let alone = CPU.decode(item, &PLAIN).ok().filter(|alone| alone.layout() == image.layout());
                assert_eq!(slot[..len], alone.map_or(vec![0; len], |alone| alone.as_bytes().to_vec()));
                assert_eq!(slot[len..], [0xEE; 5]);
            }
        }
    }
    assert!(CPU.decode_dense(&[], &PLAIN).is_err());
    assert!(both().iter().all(|decoder| decoder.decode_batch(&[], &PLAIN).is_empty()));
}

#[test]
fn an_error_that_fails_a_batch_has_the_index_of_its_item() {
    let good = read("j2k/rgb.jp2");
    let items = [Item::from(&good), b"text".into(), "missing".into()];
    let alone = CPU.decode(items[1], &PLAIN).unwrap_err();
    assert_eq!(alone.index(), None);
    for (index, error) in [
        (1, CPU.decode_dense(&items, &PLAIN).unwrap().check().unwrap_err()),
        (1, GPU.submit_dense(&items, &PLAIN).unwrap().wait().unwrap().check().unwrap_err()),
        (0, CPU.decode_dense(&items[1..], &PLAIN).unwrap_err()),
    ] {
        assert_eq!(
            (error.index(), error.kind(), error.message()),
            (Some(index), alone.kind(), alone.message())
        );
        assert_eq!(error.to_string(), format!("item {index}: {alone}"));
    }
}

#[test]
fn each_item_can_have_its_own_crop() {
    let ct = open("ct.dcm");
    let crops: Vec<_> =
        (0..40).map(|at| DecodeOptions::new().with_region(Region::new(at, at / 2, 8, 6))).collect();
    let items: Vec<_> = crops.iter().map(|crop| ct.item().with_options(crop)).collect();
    let batch = GPU.submit_dense(&items, &PLAIN).unwrap().wait().unwrap();
    for (at, index) in (0..).zip(0..items.len()) {
        let image = GPU.session().unwrap().readback_batch_image(&batch, index).unwrap();
        assert_samples(&image, "crop", |_, x, y| pattern(SampleType::I16, 0, 0, at + x, at / 2 + y));
    }
    assert_eq!(batch.buffer().to_vec().unwrap(), CPU.decode_dense(&items, &PLAIN).unwrap().as_bytes());
}

#[test]
fn auto_keeps_small_work_on_the_cpu() {
    cuda_sim::select();
    let (auto, file) = (Decoder::new(Device::Auto).unwrap().with_threads(1), open("ct.dcm"));
    assert_eq!(auto.decode(&file, &PLAIN).unwrap().backend(), Backend::Cpu);
    auto.session().unwrap();
    assert_eq!(auto.decode(&file, &PLAIN).unwrap().backend(), Backend::Cpu);
    assert_eq!(auto.decode_dense(&[file.item(); 40], &PLAIN).unwrap().backend(), Backend::Cuda(0));
    assert_eq!(CPU.session().unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert!(Decoder::new(Device::Cuda(99)).is_err());
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code, reason = "the standard library has no fork")]
fn the_cpu_works_in_a_forked_child() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn alarm(seconds: u32) -> u32;
        fn waitpid(pid: i32, status: *mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }
    // The fork must not copy a lock that another test holds, so this one runs in a process of its own.
    if std::env::var_os("WAVELITH_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.arg("in_a_forked_child").env("WAVELITH_TEST_ALONE", "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let (decoder, slide) = (Decoder::new(Device::Cpu).unwrap(), open("slide.svs"));
    let before = decoder.decode(&slide, &PLAIN).unwrap();
    let mut status = -1;
    // SAFETY: the declarations are POSIX's, and the child leaves without running the harness's code.
    unsafe {
        let child = fork();
        if child == 0 {
            alarm(60);
            let same =
                decoder.decode(&slide, &PLAIN).is_ok_and(|after| after.as_bytes() == before.as_bytes());
            drop(decoder);
            _exit(i32::from(!same));
        }
        assert_eq!(waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0);
}

#[test]
fn submitting_tiled_items_and_paths_neither_waits_nor_downloads() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let (slide, plain) = (path("slide.svs"), path("j2k/mq-rgb.j2k"));
    let items = [Item::from(&slide), Item::from(&plain), Item::from(&slide).with_patch((-4, 9), (30, 20))];
    let submit = |decoder: &Decoder| {
        decoder.submit_batch(&items, &PLAIN)?.wait()?;
        let mut submission = None;
        let calls = simulator.calls(|| submission = Some(decoder.submit_batch(&items, &PLAIN)));
        assert!(calls.contains(&"cuLaunchKernelEx"), "{calls:?}");
        assert!(!calls.iter().any(|call| call.contains("Synchronize")), "{calls:?}");
        // Only the status words of the two rounds come back.
        assert_eq!(calls.iter().filter(|call| call.contains("DtoH")).count(), 2, "{calls:?}");
        submission.unwrap()?.wait()
    };
    // The simulator logs the calls of one thread.
    let images = GPU.clone().with_threads(1).interruptibly(submit, || false).unwrap();
    for (image, item) in images.iter().zip(items) {
        let image = GPU.session().unwrap().readback(image.as_ref().unwrap()).unwrap();
        assert_eq!(image.as_bytes(), CPU.decode(item, &PLAIN).unwrap().as_bytes());
    }
}

#[test]
fn an_image_gives_up_its_samples_without_a_copy() {
    let image = CPU.decode(&path("ct.dcm"), &PLAIN).unwrap();
    assert_eq!(image.clone().into_samples::<u16>().unwrap_err().kind(), ErrorKind::InvalidArgument);
    let (address, expected) = (image.as_bytes().as_ptr().addr(), image.samples::<i16>().unwrap().to_vec());
    let samples = image.into_samples::<i16>().unwrap();
    assert_eq!((samples.as_ptr().addr(), samples), (address, expected));
}

#[test]
fn a_budget_that_is_set_before_the_gpu_starts_holds() {
    cuda_sim::select();
    let decoder = Decoder::new(Device::Auto).unwrap();
    decoder.set_memory_budget(8 << 20);
    assert_eq!(decoder.session().unwrap().upload_cache_diagnostics().budget, 1 << 20);
    decoder.submit_batch(&[(&path("j2k/rgb.jp2")).into()], &PLAIN).unwrap().wait().unwrap();
    assert!(decoder.held_bytes() > 0);
    decoder.trim();
    assert_eq!(decoder.held_bytes(), 0);
}
