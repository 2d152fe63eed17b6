//! The system calls that a nested lab, and everything in it, may make.
//!
//! Docker's own profile widens with a container's capabilities, and a nested lab has them all. This
//! one leaves out BPF, perf events, io_uring, userfaultfd, keyrings, modules and the 32-bit calls.

use nix::{errno::Errno, sys::socket::AddressFamily};
use serde_json::json;

const CALLS: [&str; 9] = [
    // Files.
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat \
     faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl \
     fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate \
     futimesat getcwd getdents getdents64 getxattr ioctl lchown lgetxattr link linkat listxattr \
     llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat name_to_handle_at \
     newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 \
     read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir \
     sendfile setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee \
     truncate umask unlink unlinkat utime utimensat utimes write writev",
    // Waiting for events.
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 \
     futex futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel \
     io_destroy io_getevents io_setup io_submit poll ppoll pselect6 select",
    // Memory.
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap \
     mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect",
    // Processes.
    "arch_prctl clone clone3 execve execveat exit exit_group fork get_robust_list getcpu getpgid \
     getpgrp getpid getppid getpriority getrandom getrlimit getrusage getsid gettid ioprio_get \
     ioprio_set personality pidfd_open prctl prlimit64 process_vm_readv ptrace restart_syscall \
     rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr \
     sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr \
     sched_setparam sched_setscheduler sched_yield set_robust_list set_tid_address setpgid \
     setpriority setrlimit setsid sysinfo uname vfork wait4 waitid",
    // Users and their rights.
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid landlock_add_rule \
     landlock_create_ruleset landlock_restrict_self seccomp setfsgid setfsuid setgid setgroups \
     setregid setresgid setresuid setreuid setuid",
    // Signals and time.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause \
     pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn \
     rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 \
     tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime \
     timerfd_create timerfd_gettime timerfd_settime times tkill",
    // Messages between processes.
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv \
     msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget",
    // Sockets that exist.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg \
     recvmsg sendmmsg sendmsg sendto setsockopt shutdown",
    // Containers. AppArmor can tell which file system `mount` names, and not which `fsopen` does.
    "chroot mount mount_setattr pivot_root setdomainname sethostname setns umount2 unshare",
];

const SOCKET_FAMILIES: [AddressFamily; 5] = [
    AddressFamily::Unix,
    AddressFamily::Inet,
    AddressFamily::Inet6,
    AddressFamily::Netlink,
    AddressFamily::Packet,
];

/// In Docker's format. Any other call looks as if the kernel lacked it, which programs cope with.
pub fn nested_profile() -> String {
    let names: Vec<_> = CALLS.iter().flat_map(|group| group.split(' ')).collect();
    let mut rules = vec![json!({ "names": names, "action": "SCMP_ACT_ALLOW" })];
    rules.extend(SOCKET_FAMILIES.map(|family| {
        let args = [json!({ "index": 0, "op": "SCMP_CMP_EQ", "value": family as i32 })];
        json!({ "names": ["socket", "socketpair"], "action": "SCMP_ACT_ALLOW", "args": args })
    }));
    let errno = Errno::ENOSYS as i32;
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": errno, "syscalls": rules })
        .to_string()
}
