//! Kernels that are known only at run time, templates, globals, attributes and raw handles.

use cudarc::driver::sys as driver;
use wavelith_cuda::*;

use crate::common::{Rig, SOURCE, Target, kernel, knows_parameters, mixed, refused};

const TEXT: &str = include_str!("../../kernels/tests.cu");
const TARGET: Target = Target { address: 0, count: 0, value: 77 };
const MANY: [u32; 6] = [200, 123, 4567, 8901, 2345, 77];

fn module(rig: &Rig) -> Result<Module> {
    // SAFETY: it is no cubin.
    unsafe { Module::load(&rig.context, SOURCE) }
}

#[test]
fn a_kernel_without_a_declaration_is_checked_and_ordered() -> Result<()> {
    let rig = Rig::new()?;
    let ([a, b], module) = (rig.streams(), module(&rig)?);
    refused(module.function(&format!("test_{}", "absent")), "kernel test_absent: the source has no such");
    let (mix, config) = (module.function("test_mix")?, CudaLaunchConfig::new(1, 4));
    let (to, from) = (a.allocate::<u32>(4)?, a.allocate::<u32>(4)?);
    rig.delay(&a, 2000)?;
    rig.fill(&a, &from, 5)?;
    // SAFETY: the launches that are not refused suit the kernel.
    unsafe {
        if knows_parameters() {
            let launch = || b.launch_builder(&mix);
            refused(
                launch().output(&to).input(&from).launch(&config),
                "argument 2: the kernel takes 4 bytes, and nothing is given",
            );
            refused(
                launch().output(&to).value(1u32).launch(&config),
                "argument 1: the kernel takes 8 bytes, and u32 has 4",
            );
            refused(
                launch().output(&to).input(&from).value(1).value(4).input(&to).launch(&config),
                "argument 4: a buffer is given",
            );
        }
        b.launch_builder(&mix)
            .output(&to)
            .input(&from)
            .value(1u32)
            .bytes(&4u32.to_ne_bytes())
            .launch(&config)?;
    }
    drop((module, mix));
    rig.fill(&a, &from, 6)?;
    assert_eq!(to.to_vec()?, [mixed(0, 5, 1); 4]);
    Ok(())
}

#[test]
fn a_kernel_may_have_more_than_16_arguments() -> Result<()> {
    type U = u32;
    kernel!(Many, "test_many", (Out<U>, u8, U, U, U, U, U, U, U, U, U, U, U, U, U, U, U, U, Target));
    let rig = Rig::new()?;
    let ([stream], config) = (rig.streams(), CudaLaunchConfig::new(1, 1));
    let (many, typed, built) =
        (CudaProgram::<Many>::load(&rig.context)?, stream.allocate(6)?, stream.allocate::<u32>(6)?);
    stream.launch(&many, &config, (&typed, 200, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3, 4, 5, TARGET))?;
    let mut launch = stream.launch_builder(many.function());
    (0..16u32).fold(launch.output(&built).value(200u8), |launch, index| launch.value(index % 10));
    // SAFETY: these are the kernel's arguments.
    unsafe { launch.value(TARGET).launch(&config) }?;
    assert_eq!([typed.to_vec()?, built.to_vec()?], [MANY; 2]);
    Ok(())
}

#[test]
fn templates_are_found_by_name_and_globals_are_buffers() -> Result<()> {
    kernel!(Scale, "test_scale<1>", (Out<u32>, Indirect));
    let rig = Rig::new()?;
    let ([a, b], config) = (rig.streams(), CudaLaunchConfig::new(1, 2));
    let data = a.allocate_from(&[1u32, 2])?;
    let compiled = Module::compile(&rig.context, TEXT, &[], &["test_scale<0>", "test_scale<1>"])?;
    let declared = CudaProgram::<Scale>::load(&rig.context)?;
    refused(module(&rig)?.function("test_scale<0>"), "no such entry point");
    // SAFETY: each launch declares both globals, and suits its kernel.
    unsafe {
        refused(compiled.global::<u32>("test_absent"), "no global named test_absent");
        refused(compiled.global::<u64>("test_calls"), "no array of u64");
        let prepare = |module: &Module, factors: [u32; 2]| -> Result<_> {
            rig.delay(&a, 2000)?;
            let (constants, calls) = (module.global("test_factors")?, module.global::<u32>("test_calls")?);
            a.upload(&constants, &factors)?;
            a.memset(&calls, 0)?;
            // A second handle shares the first one's history.
            Ok([module.global::<u32>("test_factors")?.read_access(), calls.write_access()])
        };
        let accesses = prepare(&compiled, [3, 5])?;
        for name in ["test_scale<0>", "test_scale<1>"] {
            b.launch_builder(&compiled.function(name)?).output(&data).indirect(&accesses).launch(&config)?;
        }
        assert_eq!(compiled.global::<u32>("test_calls")?.to_vec()?, [2]);
        // A later handle has the history of one that is gone, so its stream waits and the host does not.
        drop(accesses);
        let waits = rig.context.statistics().stream_waits;
        rig.fill(&b, &compiled.global("test_calls")?, 3)?;
        rig.fill(&a, &compiled.global("test_calls")?, 4)?;
        assert_eq!(rig.context.statistics().stream_waits, waits + 1);
        assert_eq!(compiled.global::<u32>("test_calls")?.to_vec()?, [4]);
        b.launch(&declared, &config, (&data, &prepare(declared.function().module(), [0, 7])?))?;
    }
    assert_eq!(data.to_vec()?, [105, 210]);
    Ok(())
}

#[test]
fn launch_attributes_reach_the_driver() -> Result<()> {
    const COOPERATIVE: u32 = 2;
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    let most = rig.mix.max_active_blocks(256, 0)? * rig.context.device().info()?.multiprocessors;
    let launch = |config| stream.launch(&rig.mix, &config, (&buffer, &buffer, 1, 4));
    launch(CudaLaunchConfig::new(most, 256).with_cooperation().with_priority(-1))?;
    let too_large = CudaLaunchConfig::new(most + 1, 256);
    refused(launch(too_large.with_cooperation()), "COOPERATIVE_LAUNCH_TOO_LARGE");
    let mut built = stream.launch_builder(rig.mix.function());
    built.output(&buffer).input(&buffer).value(1u32).value(4u32).attribute(COOPERATIVE, 1u32);
    // SAFETY: these are the kernel's arguments.
    refused(unsafe { built.launch(&too_large) }, "COOPERATIVE_LAUNCH_TOO_LARGE");
    assert_eq!(buffer.to_vec()?, [1; 4]);
    Ok(())
}

#[test]
fn raw_handles_are_the_drivers() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    let graph = stream.capture(|stream| rig.fill(stream, &buffer, 9))?;
    let (event, mut function) = (Event::new(&rig.context)?, std::ptr::null_mut());
    assert!(event.as_raw().is_null());
    rig.context.set_current()?;
    // SAFETY: every handle is alive, and the graph's write is declared.
    unsafe {
        let module = rig.mix.function().module().as_raw().cast();
        driver::cuModuleGetFunction(&raw mut function, module, c"test_mix".as_ptr()).result().unwrap();
        let launch = |raw: *mut _| driver::cuGraphLaunch(graph.as_raw().cast(), raw as _);
        stream.with_raw(&[buffer.write_access()], launch)?.result().unwrap();
        event.record(&stream)?;
        driver::cuEventSynchronize(event.as_raw().cast()).result().unwrap();
    }
    assert_eq!((function.cast(), event.query()?, buffer.to_vec()?), (rig.mix.as_raw(), true, vec![9; 4]));
    CudaContext::clear_current()
}

/// What `nvcc` makes of the tests' kernels, if it is installed. The simulator needs only a header.
fn fatbin() -> Option<Vec<u8>> {
    if cuda_sim::select() == cuda_sim::Backend::Simulator {
        return Some([&[0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0][..], &8u64.to_le_bytes(), &[0; 8]].concat());
    }
    let source = std::env::temp_dir().join(format!("wavelith-fatbin-{}.cu", std::process::id()));
    let product = source.with_extension("fatbin");
    std::fs::write(&source, TEXT).unwrap();
    let status = std::process::Command::new("nvcc")
        .args(["--fatbin", "-arch=native", "-o"])
        .args([&product, &source])
        .status();
    std::fs::remove_file(source).unwrap();
    assert!(status.inspect_err(|_| eprintln!("SKIPPED: there is no nvcc")).ok()?.success());
    let image = std::fs::read(&product).unwrap();
    std::fs::remove_file(product).unwrap();
    Some(image)
}

#[test]
fn a_fatbin_loads_unless_it_is_cut() -> Result<()> {
    let Some(image) = fatbin() else { return Ok(()) };
    let mut rig = Rig::new()?;
    // SAFETY: whatever loads is the declared kernel.
    let load = |image| unsafe { CudaProgram::from_source(&rig.context, Source::Fatbin(image), &[]) };
    for len in [0, 10, image.len() - 1] {
        refused(load(&image[..len]), "truncated");
    }
    rig.mix = load(&image)?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    rig.mix(&stream, &buffer, &buffer, 3)?;
    assert_eq!(buffer.to_vec()?, [3; 4]);
    Ok(())
}
