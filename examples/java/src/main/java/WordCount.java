import static org.apache.beam.sdk.values.TypeDescriptors.strings;

import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.io.TextIO;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.options.Validation.Required;
import org.apache.beam.sdk.transforms.Count;
import org.apache.beam.sdk.transforms.FlatMapElements;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.values.KV;

/** Counts the words of --input into files that start with --output. */
public final class WordCount {
  private static final Pattern WORD = Pattern.compile("[\\w']+");

  public interface Options extends PipelineOptions {
    @Required
    String getInput();

    void setInput(String path);

    @Required
    String getOutput();

    void setOutput(String prefix);
  }

  public static void main(String[] flags) {
    Options options = PipelineOptionsFactory.fromArgs(flags).withValidation().as(Options.class);
    Pipeline pipeline = Pipeline.create(options);
    pipeline
        .apply(TextIO.read().from(options.getInput()))
        .apply("Split", FlatMapElements.into(strings()).via(WordCount::words))
        .apply(Count.perElement())
        .apply("Format", MapElements.into(strings()).via(WordCount::format))
        .apply(TextIO.write().to(options.getOutput()));
    pipeline.run().waitUntilFinish();
  }

  private static Iterable<String> words(String line) {
    return WORD.matcher(line).results().map(MatchResult::group).collect(Collectors.toList());
  }

  private static String format(KV<String, Long> count) {
    return count.getKey() + ": " + count.getValue();
  }
}
