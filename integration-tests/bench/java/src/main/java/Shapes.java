import static org.apache.beam.sdk.values.TypeDescriptors.longs;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.stream.LongStream;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.coders.*;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.state.*;
import org.apache.beam.sdk.transforms.*;
import org.apache.beam.sdk.transforms.join.*;
import org.apache.beam.sdk.transforms.windowing.*;
import org.apache.beam.sdk.values.*;
import org.joda.time.Duration;
import org.joda.time.Instant;

/** The shapes of bench/catalog.py in Java. Arguments: SHAPE SIZE FILE FLAGS. */
public final class Shapes {
  private static final int PARTS = 16;
  private static final Coder<Long> NUMBER = VarLongCoder.of();
  private static final Coder<KV<Long, Long>> PAIR = KvCoder.of(NUMBER, NUMBER);
  private static final byte[] NOISE = new byte[1 << 20];

  static {
    new Random(0).nextBytes(NOISE);
  }

  public static void main(String[] arguments) {
    String[] flags = Arrays.copyOfRange(arguments, 3, arguments.length);
    Pipeline p = Pipeline.create(PipelineOptionsFactory.fromArgs(flags).create());
    inOneWindow(build(p, arguments[0], Long.parseLong(arguments[1])))
        .apply(Sum.longsGlobally().withoutDefaults())
        .apply(ParDo.of(new Report(arguments[2])));
    p.run().waitUntilFinish();
  }

  private static PCollection<Long> build(Pipeline p, String shape, long size) {
    return switch (shape) {
      case "many_keys" -> groupRecords(p, size, n -> n * 7919 % (size / 3));
      case "hot_key" -> groupRecords(p, size, n -> n % 2 == 0 ? 0 : n / 6 + 1);
      case "join" -> join(p, size);
      case "combine" -> keyTimesSum(generate(p, size, n -> KV.of(n % 10_000, n % 7), PAIR));
      case "sessions" -> sessions(p, size);
      case "sliding" -> sliding(p, size);
      case "state" ->
          generate(p, size, n -> KV.of(n % (size / 30), 1L), PAIR).apply(ParDo.of(new CountUntilTimer()));
      case "side_input" -> sideInput(p, size);
      case "stages" -> stages(p, size);
      case "skew" ->
          map(range(p, 200), rank -> LongStream.range(0, size / (rank + 10)).map(step -> step % 7).sum());
      case "large_elements" ->
          map(
              generate(p, size, n -> Arrays.copyOf(NOISE, NOISE.length + 10), ByteArrayCoder.of())
                  .apply(Redistribute.arbitrarily()),
              blob -> (long) blob.length);
      case "auctions" -> auctions(p, size);
      default -> throw new IllegalArgumentException("no such shape: " + shape);
    };
  }

  private static PCollection<Long> range(Pipeline p, int count) {
    return p.apply(Create.of(LongStream.range(0, count).boxed().toList())).apply(Redistribute.arbitrarily());
  }

  private static <T> PCollection<T> generate(
      Pipeline p, long size, SerializableFunction<Long, T> make, Coder<T> coder) {
    return generate(p, size, make, n -> 0L, coder);
  }

  private static <T> PCollection<T> generate(
      Pipeline p,
      long size,
      SerializableFunction<Long, T> make,
      SerializableFunction<Long, Long> second,
      Coder<T> coder) {
    DoFn<Long, T> part =
        new DoFn<Long, T>() {
          @ProcessElement
          public void process(@Element Long first, OutputReceiver<T> output) {
            for (long n = first; n < size; n += PARTS) {
              output.outputWithTimestamp(make.apply(n), Instant.ofEpochSecond(second.apply(n)));
            }
          }
        };
    return range(p, PARTS).apply(ParDo.of(part)).setCoder(coder);
  }

  private static <T> PCollection<Long> map(PCollection<T> input, SerializableFunction<T, Long> function) {
    return input.apply(MapElements.into(longs()).via(function));
  }

  private static PCollection<Long> inOneWindow(PCollection<Long> numbers) {
    return numbers.apply(Window.into(new GlobalWindows()));
  }

  private static long sum(Iterable<Long> numbers) {
    long total = 0;
    for (long number : numbers) {
      total += number;
    }
    return total;
  }

  private static long square(long number) {
    return number * number;
  }

  private static PCollection<Long> keyTimesSum(PCollection<KV<Long, Long>> pairs) {
    return map(pairs.apply(Sum.longsPerKey()), pair -> pair.getKey() * pair.getValue());
  }

  private static PCollection<Long> groupRecords(Pipeline p, long size, SerializableFunction<Long, Long> key) {
    SerializableFunction<Long, KV<Long, byte[]>> record =
        n -> KV.of(key.apply(n), Arrays.copyOfRange(NOISE, (int) (n % 65_000), (int) (n % 65_000) + 90));
    return map(
        generate(p, size, record, KvCoder.of(NUMBER, ByteArrayCoder.of())).apply(GroupByKey.create()),
        group -> {
          long bytes = 0;
          for (byte[] value : group.getValue()) {
            bytes += value.length;
          }
          return square(bytes);
        });
  }

  private static PCollection<Long> join(Pipeline p, long size) {
    TupleTag<Long> amounts = new TupleTag<>("amounts");
    TupleTag<Long> regions = new TupleTag<>("regions");
    SerializableFunction<KV<Long, CoGbkResult>, KV<Long, Long>> spent =
        sides -> KV.of(sides.getValue().getOnly(regions), sum(sides.getValue().getAll(amounts)));
    return keyTimesSum(
        KeyedPCollectionTuple.of(amounts, generate(p, size, n -> KV.of(n % (size / 10), n % 7), PAIR))
            .and(regions, generate(p, size / 10, n -> KV.of(n, n % 50), PAIR))
            .apply(CoGroupByKey.create())
            .apply(MapElements.into(TypeDescriptors.kvs(longs(), longs())).via(spent)));
  }

  private static PCollection<Long> sessions(Pipeline p, long size) {
    long users = size / 100;
    return map(
        generate(p, size, n -> KV.of(n % users, 1L), n -> n / users / 10 * 600 + n / users % 10 * 5, PAIR)
            .apply(Window.into(Sessions.withGapDuration(Duration.standardSeconds(60))))
            .apply(GroupByKey.create()),
        session -> square(sum(session.getValue())));
  }

  private static SlidingWindows slide(int length, int period) {
    return SlidingWindows.of(Duration.standardSeconds(length)).every(Duration.standardSeconds(period));
  }

  private static PCollection<Long> sliding(Pipeline p, long size) {
    return map(
        generate(p, size, n -> KV.of(n % 100, 1L), n -> n / 1000, PAIR)
            .apply(Window.into(slide(60, 10)))
            .apply(Sum.longsPerKey()),
        count -> square(count.getValue()));
  }

  private static PCollection<Long> sideInput(Pipeline p, long size) {
    PCollectionView<Map<Long, Long>> table =
        generate(p, size / 10, n -> KV.of(n, n % 7), PAIR).apply(View.<Long, Long>asMap().inMemory());
    DoFn<Long, Long> lookUp =
        new DoFn<Long, Long>() {
          @ProcessElement
          public void process(ProcessContext context) {
            context.output(context.sideInput(table).get(context.element()));
          }
        };
    return generate(p, size, n -> n % (size / 10), NUMBER).apply(ParDo.of(lookUp).withSideInputs(table));
  }

  private static PCollection<Long> stages(Pipeline p, long size) {
    PCollection<Long> numbers = generate(p, size, n -> n, NUMBER);
    for (int stage = 0; stage < 100; stage++) {
      numbers = map(numbers, n -> n + 1).apply(Redistribute.arbitrarily());
    }
    return numbers;
  }

  private static PCollection<Long> auctions(Pipeline p, long size) {
    PCollection<KV<Long, Long>> bids =
        generate(p, size, n -> KV.of(n * n % 1000, n * 7919 % 1000 + n / 1000), n -> n / 1000, PAIR);
    PCollection<Long> hottest =
        bids.apply(Keys.create())
            .apply(Window.into(slide(10, 5)))
            .apply(Count.perElement())
            .apply(Values.create())
            .apply(Max.longsGlobally().withoutDefaults());
    PCollection<Long> highest =
        bids.apply(Values.create())
            .apply(Window.into(FixedWindows.of(Duration.standardSeconds(10))))
            .apply(Max.longsGlobally().withoutDefaults());
    return PCollectionList.of(inOneWindow(hottest)).and(inOneWindow(highest)).apply(Flatten.pCollections());
  }

  static final class CountUntilTimer extends DoFn<KV<Long, Long>, Long> {
    @StateId("count")
    private final StateSpec<ValueState<Long>> count = StateSpecs.value(NUMBER);

    @TimerId("end")
    private final TimerSpec end = TimerSpecs.timer(TimeDomain.EVENT_TIME);

    @ProcessElement
    public void process(
        @Element KV<Long, Long> pair, @StateId("count") ValueState<Long> count, @TimerId("end") Timer end) {
      Long before = count.read();
      count.write((before == null ? 0 : before) + pair.getValue());
      end.set(Instant.ofEpochSecond(1));
    }

    @OnTimer("end")
    public void report(@StateId("count") ValueState<Long> count, OutputReceiver<Long> output) {
      output.output(square(count.read()));
    }
  }

  static final class Report extends DoFn<Long, Void> {
    private final String file;

    Report(String file) {
      this.file = file;
    }

    @ProcessElement
    public void process(@Element Long total) throws IOException {
      Files.writeString(Path.of(file), total.toString());
    }
  }
}
