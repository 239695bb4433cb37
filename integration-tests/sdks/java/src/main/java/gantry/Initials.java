package gantry;

import static org.apache.beam.sdk.values.TypeDescriptors.kvs;
import static org.apache.beam.sdk.values.TypeDescriptors.strings;

import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.transforms.PTransform;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.PCollection;

/** Keys each word by its first letters, for another SDK to group. It fails on a shorter word. */
public final class Initials
    extends PTransform<PCollection<String>, PCollection<KV<String, String>>> {
  private final int letters;

  public Initials(long letters) {
    this.letters = (int) letters;
  }

  @Override
  public PCollection<KV<String, String>> expand(PCollection<String> words) {
    return words.apply(MapElements.into(kvs(strings(), strings())).via(this::keyed));
  }

  private KV<String, String> keyed(String word) {
    Metrics.counter("java", "words").inc();
    return KV.of(word.substring(0, letters), word);
  }
}
