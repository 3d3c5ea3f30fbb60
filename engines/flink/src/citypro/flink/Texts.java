package citypro.flink;

/** Functions of text, by code point. */
final class Texts {
  private Texts() {}

  /** `start` counts from 1. With a negative `length` it takes all the rest. */
  static String substring(String text, long start, long length) {
    long skipped = Math.max(0, start - 1);
    long taken = length < 0 ? Long.MAX_VALUE : Math.max(0, length - (skipped - (start - 1)));
    int[] points = text.codePoints().skip(skipped).limit(taken).toArray();
    return new String(points, 0, points.length);
  }

  /**
   * It goes back only to the latest `%`, so no pattern takes long. A backslash escapes the next
   * character.
   */
  static boolean isLike(String text, String pattern) {
    int[] points = text.codePoints().toArray();
    int[] signs = pattern.codePoints().toArray();
    int sign = 0;
    int retrySign = -1;
    int retryPoint = 0;
    for (int point = 0; point < points.length; ) {
      boolean isEscaped = sign + 1 < signs.length && signs[sign] == '\\';
      int wanted = sign < signs.length ? signs[isEscaped ? sign + 1 : sign] : -1;
      if (wanted == '%' && !isEscaped) {
        retrySign = ++sign;
        retryPoint = point;
      } else if (wanted == points[point] || wanted == '_' && !isEscaped) {
        sign += isEscaped ? 2 : 1;
        point++;
      } else if (retrySign >= 0) {
        sign = retrySign;
        point = ++retryPoint;
      } else {
        return false;
      }
    }
    while (sign < signs.length && signs[sign] == '%') {
      sign++;
    }
    return sign == signs.length;
  }
}
