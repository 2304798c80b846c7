//! What kind of program a process is, as far as parking must know.

use super::file_name;

/// The name of the process between `janitorctl run` and its command.
pub const JOB_KEEPER: &str = "gpu-job-keeper";

/// The modules that start IPython's kernel.
const KERNELS: [&str; 4] = [
    "ipykernel",
    "ipykernel_launcher",
    "colab_kernel_launcher",
    "spyder_kernels.console",
];

/// Each library's name, and what the path of one of its loaded files contains.
const GPU_LIBRARIES: [(&str, &str); 14] = [
    ("pytorch", "/libtorch_cuda"),
    ("jax", "/xla_cuda_plugin"),
    ("cupy", "/cupy_backends/"),
    ("numba", "/numba/cuda/"),
    ("numba", "/numba_cuda/"),
    ("tensorflow", "/libtensorflow"),
    ("onnxruntime", "/libonnxruntime_providers_cuda"),
    ("tensorrt", "/libnvinfer"),
    ("ggml", "/libggml-cuda"),
    ("ctranslate2", "/libctranslate2"),
    ("rapids", "/librmm"),
    ("paddle", "/libpaddle"),
    ("mxnet", "/libmxnet"),
    ("warp", "/warp/bin/warp.so"),
];

/// Stands for the library of a process that has loaded none of those.
pub const OTHER_LIBRARY: &str = "other";

pub fn is_notebook_kernel(command: &str) -> bool {
    let is_kernel = |word: &str| KERNELS.contains(&file_name(word).trim_end_matches(".py"));
    command.split(' ').any(is_kernel)
}

/// Every name that [`gpu_libraries`] can give.
pub fn gpu_library_names() -> Vec<&'static str> {
    let mut names = GPU_LIBRARIES.map(|(name, _)| name).to_vec();
    names.dedup();
    names.push(OTHER_LIBRARY);
    names
}

/// From the text of a process's `maps`. Never empty.
pub fn gpu_libraries(maps: &str) -> Vec<String> {
    let loaded = GPU_LIBRARIES.iter().filter(|(_, path)| maps.contains(path));
    let mut names: Vec<_> = loaded.map(|(name, _)| (*name).to_owned()).collect();
    names.dedup();
    if names.is_empty() {
        names.push(OTHER_LIBRARY.to_owned());
    }
    names
}

/// Who would kill the process if it fell silent. `variables` are the entries of its environment.
pub fn supervisor(
    pid: u32,
    command: &str,
    parents_command: &str,
    variables: &[&str],
) -> Option<&'static str> {
    let runs = |command: &str, program: &str| {
        let mut words = command.split([' ', ':']).take(3);
        words.any(|word| file_name(word) == program)
    };
    let is_worker_of = |program| runs(command, program) && runs(parents_command, program);
    let value = |name: &str| {
        let mut entries = variables.iter().filter_map(|entry| entry.split_once('='));
        entries
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    };
    let has_watchdog = value("WATCHDOG_USEC").is_some_and(|time| time != "0")
        && value("WATCHDOG_PID").is_none_or(|watched| watched == pid.to_string());
    if is_worker_of("gunicorn") {
        Some("gunicorn")
    } else if is_worker_of("uwsgi") {
        Some("uWSGI")
    } else if command.contains("multiprocessing") && runs(parents_command, "uvicorn") {
        Some("uvicorn")
    } else if command.starts_with("ray::") || runs(parents_command, "raylet") {
        Some("Ray")
    } else if runs(parents_command, "dask") || runs(parents_command, "dask-worker") {
        Some("Dask")
    } else {
        has_watchdog.then_some("systemd's watchdog")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_known_by_its_module() {
        assert!(is_notebook_kernel(
            "python3 -Xfrozen_modules=off -m ipykernel_launcher -f k.json"
        ));
        assert!(is_notebook_kernel(
            "python /env/site-packages/ipykernel_launcher.py --f=k.json"
        ));
        assert!(!is_notebook_kernel("python /home/ipykernel/train.py"));
    }

    #[test]
    fn a_supervised_worker_is_told_from_a_program_of_that_name() {
        let gunicorn = "python3 /env/bin/gunicorn app:app";
        for (command, parent, variables, expected) in [
            (gunicorn, gunicorn, &[][..], Some("gunicorn")),
            (
                "gunicorn: worker [app]",
                "gunicorn: master [app]",
                &[],
                Some("gunicorn"),
            ),
            (gunicorn, "bash", &[], None),
            ("ray::IDLE", "sh", &[], Some("Ray")),
            (
                "python default_worker.py",
                "/ray/raylet --node",
                &[],
                Some("Ray"),
            ),
            (
                "python -c from multiprocessing.spawn",
                "python -m uvicorn app",
                &[],
                Some("uvicorn"),
            ),
            (
                "serve",
                "systemd",
                &["WATCHDOG_USEC=5", "WATCHDOG_PID=7"],
                Some("systemd's watchdog"),
            ),
            (
                "kernel",
                "hub",
                &["WATCHDOG_USEC=5", "WATCHDOG_PID=6"],
                None,
            ),
        ] {
            assert_eq!(
                supervisor(7, command, parent, variables),
                expected,
                "{command}"
            );
        }
    }
}
