//! The driver's enumerations. Each converts to and from its `u32`, since drivers add values.

/// Declares a `u32` with named values. Each is the C constant `prefix + name`.
macro_rules! driver_values {
    ($(#[$doc:meta])* $type:ident, $prefix:literal { $($(#[$value_doc:meta])* $name:ident = $value:literal,)* }) => {
        $(#[$doc])*
        #[doc = concat!("\n\nThe values are the driver's `", $prefix, "*` constants; any other converts from its `u32`.")]
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $type(u32);

        impl $type {
            $($(#[$value_doc])* pub const $name: Self = Self($value);)*
        }

        impl From<u32> for $type {
            fn from(value: u32) -> Self {
                Self(value)
            }
        }

        impl From<$type> for u32 {
            fn from(value: $type) -> Self {
                value.0
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.0 {
                    $($value => f.write_str(stringify!($name)),)*
                    other => write!(f, "{}({other:#x})", stringify!($type)),
                }
            }
        }
    };
}

driver_values! {
    /// How a context behaves. Combine one `SCHED_` value and any of the others with `|`.
    ContextFlags, "CU_CTX_" {
        /// The driver chooses how a thread waits.
        SCHED_AUTO = 0,
        /// A waiting thread spins, for the least latency.
        SCHED_SPIN = 1,
        /// A waiting thread yields its processor.
        SCHED_YIELD = 2,
        /// A waiting thread sleeps.
        SCHED_BLOCKING_SYNC = 4,
        /// Pinned memory may be mapped into the device's address space.
        MAP_HOST = 8,
        /// Local memory is not shrunk after a kernel that needed much.
        LMEM_RESIZE_TO_MAX = 16,
        /// A device fault writes a core dump.
        COREDUMP_ENABLE = 32,
        /// The user may trigger a core dump.
        USER_COREDUMP_ENABLE = 64,
        /// Synchronous memory operations always finish before they return.
        SYNC_MEMOPS = 128,
    }
}

impl ContextFlags {
    /// Whether every bit of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl Default for ContextFlags {
    fn default() -> Self {
        Self::SCHED_AUTO
    }
}

impl std::ops::BitOr for ContextFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

driver_values! {
    /// A resource limit of a context.
    Limit, "CU_LIMIT_" {
        /// Bytes of stack for each device thread.
        STACK_SIZE = 0,
        /// Bytes of the buffer behind device `printf`.
        PRINTF_FIFO_SIZE = 1,
        /// Bytes of the heap behind device `malloc`.
        MALLOC_HEAP_SIZE = 2,
        /// The deepest nested launch that may synchronise.
        DEV_RUNTIME_SYNC_DEPTH = 3,
        /// The most launches from the device that may be pending.
        DEV_RUNTIME_PENDING_LAUNCH_COUNT = 4,
        /// A hint for the bytes that L2 fetches at once.
        MAX_L2_FETCH_GRANULARITY = 5,
        /// Bytes of L2 set aside for persisting accesses.
        PERSISTING_L2_CACHE_SIZE = 6,
    }
}

driver_values! {
    /// How a multiprocessor should split its memory between L1 and shared memory.
    CacheConfig, "CU_FUNC_CACHE_" {
        /// No preference.
        PREFER_NONE = 0,
        /// More shared memory.
        PREFER_SHARED = 1,
        /// More L1.
        PREFER_L1 = 2,
        /// Equal parts.
        PREFER_EQUAL = 3,
    }
}

driver_values! {
    /// A fact about a device, for [`Device::attribute`](crate::Device::attribute).
    DeviceAttribute, "CU_DEVICE_ATTRIBUTE_" {
        /// The most threads in a block.
        MAX_THREADS_PER_BLOCK = 1,
        /// The widest block.
        MAX_BLOCK_DIM_X = 2,
        /// The tallest block.
        MAX_BLOCK_DIM_Y = 3,
        /// The deepest block.
        MAX_BLOCK_DIM_Z = 4,
        /// The widest grid.
        MAX_GRID_DIM_X = 5,
        /// The tallest grid.
        MAX_GRID_DIM_Y = 6,
        /// The deepest grid.
        MAX_GRID_DIM_Z = 7,
        /// Bytes of shared memory that a block gets without opting in.
        MAX_SHARED_MEMORY_PER_BLOCK = 8,
        /// Bytes of constant memory.
        TOTAL_CONSTANT_MEMORY = 9,
        /// Threads in a warp.
        WARP_SIZE = 10,
        /// 32-bit registers for a block.
        MAX_REGISTERS_PER_BLOCK = 12,
        /// The processor clock, in kHz.
        CLOCK_RATE = 13,
        /// Multiprocessors.
        MULTIPROCESSOR_COUNT = 16,
        /// 1 if kernels have a time limit.
        KERNEL_EXEC_TIMEOUT = 17,
        /// 1 if the device shares the host's memory.
        INTEGRATED = 18,
        /// 1 if error correction is on.
        ECC_ENABLED = 32,
        /// The PCI bus.
        PCI_BUS_ID = 33,
        /// The PCI slot.
        PCI_DEVICE_ID = 34,
        /// The memory clock, in kHz.
        MEMORY_CLOCK_RATE = 36,
        /// The memory bus, in bits.
        GLOBAL_MEMORY_BUS_WIDTH = 37,
        /// Bytes of L2 cache.
        L2_CACHE_SIZE = 38,
        /// The most threads resident on a multiprocessor.
        MAX_THREADS_PER_MULTIPROCESSOR = 39,
        /// Copy engines.
        ASYNC_ENGINE_COUNT = 40,
        /// The PCI domain.
        PCI_DOMAIN_ID = 50,
        /// The major compute capability.
        COMPUTE_CAPABILITY_MAJOR = 75,
        /// The minor compute capability.
        COMPUTE_CAPABILITY_MINOR = 76,
        /// Bytes of shared memory in a multiprocessor.
        MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
        /// 32-bit registers in a multiprocessor.
        MAX_REGISTERS_PER_MULTIPROCESSOR = 82,
        /// The most bytes of shared memory that a block can have.
        MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
        /// The most blocks resident on a multiprocessor.
        MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
        /// 1 if launches may have clusters.
        CLUSTER_LAUNCH = 120,
    }
}
