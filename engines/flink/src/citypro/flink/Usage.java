package citypro.flink;

import java.lang.management.ManagementFactory;
import java.lang.management.MemoryPoolMXBean;
import java.lang.management.MemoryUsage;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * What one job uses of the task manager that runs its sink. Flink gives each job's threads a class
 * loader of its own.
 */
final class Usage {
  private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
  private static final double NANOS_PER_SECOND = 1e9;

  private final ThreadGroup tasks = Thread.currentThread().getThreadGroup();
  private final ClassLoader job = Thread.currentThread().getContextClassLoader();

  JsonNode report(long run) {
    Thread[] found = new Thread[2 * tasks.activeCount()];
    List<Thread> threads = Arrays.asList(found).subList(0, tasks.enumerate(found));
    long nanos =
        threads.stream()
            .filter(thread -> thread.getContextClassLoader() == job)
            .mapToLong(thread -> Math.max(0, THREADS.getThreadCpuTime(thread.getId())))
            .sum();
    // A heap cannot say whose objects it holds, so each job is charged an equal part.
    long jobs = threads.stream().map(Thread::getContextClassLoader).distinct().count();
    return Lines.message("usage", run)
        .put("cpu_seconds", nanos / NANOS_PER_SECOND)
        .put("memory_bytes", liveHeapBytes() / Math.max(1, jobs))
        .put("faults", Kernel.faults());
  }

  private static long liveHeapBytes() {
    return ManagementFactory.getMemoryPoolMXBeans().stream()
        .map(MemoryPoolMXBean::getCollectionUsage)
        .filter(Objects::nonNull)
        .mapToLong(MemoryUsage::getUsed)
        .sum();
  }
}
