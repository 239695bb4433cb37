package gantry;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.logging.Logger;
import java.util.stream.StreamSupport;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.coders.KvCoder;
import org.apache.beam.sdk.coders.StringUtf8Coder;
import org.apache.beam.sdk.coders.VarIntCoder;
import org.apache.beam.sdk.extensions.sql.SqlTransform;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.schemas.Schema;
import org.apache.beam.sdk.state.MultimapState;
import org.apache.beam.sdk.state.StateSpec;
import org.apache.beam.sdk.state.StateSpecs;
import org.apache.beam.sdk.testing.PAssert;
import org.apache.beam.sdk.transforms.Combine;
import org.apache.beam.sdk.transforms.Create;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.SerializableFunction;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.Row;

/** Runs the pipeline that the first argument names, and prints its counters. */
public final class Pipelines {
  public static void main(String[] arguments) throws Exception {
    String[] flags = Arrays.copyOfRange(arguments, 1, arguments.length);
    Pipeline pipeline = Pipeline.create(PipelineOptionsFactory.fromArgs(flags).create());
    Pipelines.class.getDeclaredMethod(arguments[0], Pipeline.class).invoke(null, pipeline);
    PipelineResult result = pipeline.run();
    result.waitUntilFinish();
    Logger.getGlobal().warning("The job has ended");
    for (var counter : result.metrics().allMetrics().getCounters()) {
      System.out.println(counter.getName().getName() + "=" + counter.getAttempted());
    }
  }

  public static final class Shout implements SerializableFunction<String, String> {
    @Override
    public String apply(String text) {
      return text.toUpperCase();
    }
  }

  public static final class Product extends Combine.CombineFn<Long, Long, Long> {
    @Override
    public Long createAccumulator() {
      return 1L;
    }

    @Override
    public Long addInput(Long product, Long factor) {
      return product * factor;
    }

    @Override
    public Long mergeAccumulators(Iterable<Long> products) {
      return StreamSupport.stream(products.spliterator(), false).reduce(1L, this::addInput);
    }

    @Override
    public Long extractOutput(Long product) {
      return product;
    }
  }

  static void sqlFunctions(Pipeline pipeline) {
    Schema schema = Schema.builder().addStringField("name").addInt64Field("n").build();
    SerializableFunction<List<Object>, Row> row = Row.withSchema(schema)::attachValues;
    List<List<Object>> table = List.of(List.of("a", 2L), List.of("b", 5L), List.of("a", 3L));
    PAssert.that(
            pipeline
                .apply(Create.of(table.stream().map(row::apply).toList()).withRowSchema(schema))
                .apply(
                    SqlTransform.query(
                            "SELECT SHOUT(name) AS name, PRODUCT(n) AS n"
                                + " FROM PCOLLECTION GROUP BY name")
                        .registerUdf("SHOUT", new Shout())
                        .registerUdaf("PRODUCT", new Product())))
        .containsInAnyOrder(row.apply(List.of("A", 6L)), row.apply(List.of("B", 5L)));
  }

  static void slowTeardown(Pipeline pipeline) {
    pipeline.apply(Create.of(1)).apply(ParDo.of(new SlowTeardown()));
  }

  private static final class SlowTeardown extends DoFn<Integer, Void> {
    @ProcessElement
    public void ignore() {}

    @Teardown
    public void report() throws InterruptedException {
      Thread.sleep(500);
      Logger.getGlobal().warning("Torn down");
    }
  }

  /** Java's Integer coder is not a standard one, so only the SDK can count such values. */
  static void multimapEntries(Pipeline pipeline) {
    PAssert.that(
            pipeline
                .apply(
                    Create.of(KV.of("key", 1), KV.of("key", 300), KV.of("key", 2))
                        .withCoder(KvCoder.of(StringUtf8Coder.of(), VarIntCoder.of())))
                .apply(ParDo.of(new ListAtExpiry())))
        .containsInAnyOrder("odd 1", "even 300", "even 2");
  }

  private static final class ListAtExpiry extends DoFn<KV<String, Integer>, String> {
    @StateId("seen")
    private final StateSpec<MultimapState<String, Integer>> seen =
        StateSpecs.multimap(StringUtf8Coder.of(), VarIntCoder.of());

    @ProcessElement
    public void add(
        @Element KV<String, Integer> pair, @StateId("seen") MultimapState<String, Integer> seen) {
      Metrics.counter("test", "added").inc();
      seen.put(pair.getValue() % 2 == 0 ? "even" : "odd", pair.getValue());
    }

    @OnWindowExpiration
    public void list(
        @StateId("seen") MultimapState<String, Integer> seen, OutputReceiver<String> output) {
      for (Map.Entry<String, Integer> entry : seen.entries().read()) {
        output.output(entry.getKey() + " " + entry.getValue());
      }
    }
  }
}
