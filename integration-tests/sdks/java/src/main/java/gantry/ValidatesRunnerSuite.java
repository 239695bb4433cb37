package gantry;

import io.github.classgraph.ClassGraph;
import io.github.classgraph.ScanResult;
import java.io.PrintWriter;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.beam.sdk.testing.ValidatesRunner;
import org.junit.Test;
import org.junit.experimental.categories.Categories.CategoryFilter;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.Result;

/**
 * Runs the tests of Beam's ValidatesRunner category whose names match a pattern, and writes a line
 * for each: its name, its outcome and its failure. Arguments: the file, the pattern, the number of
 * classes to run at once, and the seconds that a test may take.
 */
public final class ValidatesRunnerSuite {
  private static final CategoryFilter CATEGORY = CategoryFilter.include(ValidatesRunner.class);

  public static void main(String[] arguments) throws Exception {
    Pattern wanted = Pattern.compile(arguments[1]);
    ExecutorService pool = Executors.newFixedThreadPool(Integer.parseInt(arguments[2]));
    int seconds = Integer.parseInt(arguments[3]);
    try (PrintWriter report = new PrintWriter(arguments[0])) {
      // The tests of one class share static state, so only classes run side by side.
      for (Class<?> owner : testClasses()) {
        List<Description> tests =
            leaves(Request.aClass(owner).getRunner().getDescription())
                .filter(test -> test.getTestClass() == owner && CATEGORY.shouldRun(test))
                .filter(test -> wanted.matcher(name(test)).find())
                .toList();
        pool.execute(
            () -> {
              for (Description test : tests) {
                report.println(name(test) + "\t" + run(test, seconds));
                report.flush();
              }
            });
      }
      pool.shutdown();
      pool.awaitTermination(1, TimeUnit.DAYS);
    }
    // A test that timed out leaves threads behind.
    System.exit(0);
  }

  private static List<Class<?>> testClasses() {
    ClassGraph graph = new ClassGraph().acceptJars("beam-sdks-java-core-*-tests.jar");
    try (ScanResult scan = graph.enableAllInfo().scan()) {
      return scan.getClassesWithMethodAnnotation(Test.class)
          .filter(info -> !info.isAbstract())
          .filter(
              info ->
                  Stream.concat(
                          info.getAnnotationInfo().stream(),
                          info.getMethodInfo().stream().flatMap(m -> m.getAnnotationInfo().stream()))
                      .anyMatch(note -> note.toString().contains(ValidatesRunner.class.getName())))
          .loadClasses();
    }
  }

  private static Stream<Description> leaves(Description node) {
    return node.isTest()
        ? Stream.of(node)
        : node.getChildren().stream().flatMap(ValidatesRunnerSuite::leaves);
  }

  private static String name(Description test) {
    return test.getClassName().replaceAll(".*\\.", "") + "." + test.getMethodName();
  }

  private static String run(Description test, int seconds) {
    FutureTask<Result> task =
        new FutureTask<>(
            () -> new JUnitCore().run(Request.aClass(test.getTestClass()).filterWith(test)));
    new Thread(task).start();
    try {
      Result result = task.get(seconds, TimeUnit.SECONDS);
      if (!result.wasSuccessful()) {
        return "failed\t" + result.getFailures().get(0).getTrace().replaceAll("\\s+", " ");
      }
      return result.getIgnoreCount() + result.getAssumptionFailureCount() > 0
          ? "ignored\t"
          : "passed\t";
    } catch (TimeoutException | InterruptedException | ExecutionException error) {
      task.cancel(true);
      return "failed\t" + error;
    }
  }
}
